"""Text as editors save it, and text that is safe to show."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8, or whatever a byte order mark announces: PowerShell writes UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    return data.decode("utf-8-sig")


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
