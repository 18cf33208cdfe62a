"""Words and numbers as Docker reads them. It differs from PyYAML on 22:22 and 1e3."""

import re

from agent.stack.records import Value

_TRUTHS = {"true": True, "false": False}
# YAML 1.1's. From version 28, the Docker CLI takes them for text.
_OLD_TRUTHS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,18}|0x[0-9a-f]{1,16}|0o[0-7]{1,21}|0b[01]{1,63})", re.I)
_FRACTION = re.compile(r"[-+]?(\.[0-9]{1,99}|[0-9]{1,99}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+) ?(?:([kmgtp])i?)?b?", re.IGNORECASE)


def unquoted(word: str) -> str | int | float | bool | None:
    """What a scalar means that has no quotes around it."""
    if word in ("", "~", "null", "Null", "NULL"):
        return None
    if is_truth(word) and word in (word.lower(), word.upper(), word.capitalize()):
        return (_TRUTHS | _OLD_TRUTHS)[word.lower()]
    digits = word if word.startswith("_") else word.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _WHOLE.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FRACTION.fullmatch(digits) else word


def is_truth(word: str) -> bool:
    return word.lower() in _TRUTHS | _OLD_TRUTHS


def is_old_truth(value: Value) -> bool:
    return isinstance(value.data, bool) and value.written.lower() in _OLD_TRUTHS


def whole_number(value: Value) -> int | None:
    """Also from text, as a variable leaves it. Docker cuts off a fraction."""
    if isinstance(value.data, int | float) and value.is_number:
        return int(value.data)
    return int(value.text) if re.fullmatch(r"[-+]?[0-9]{1,18}", value.text) else None


def size_in_bytes(text: str) -> int | None:
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    power = " kmgtp".index((match[2] or " ").lower())
    return int(float(match[1]) * 1024**power)


def nano_cpus(text: str) -> int | None:
    return int(float(text) * 10**9) if _FRACTION.fullmatch(text) else None
