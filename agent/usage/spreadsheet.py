"""Writes `usage` as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from decimal import Decimal
from typing import Any

from agent.util.encoding import printable

_HOURS = ("held_hours", "busy_hours", "unknown_hours", "unreserved_hours")
# What starts with a letter is text, unless it reads as a truth value or a date, such as mar-1.
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LOOKS_LIKE_A_VALUE = re.compile(rf"true|false|({_MONTH})[a-z]*[\W\d]+", re.IGNORECASE)


def usage_csv(document: dict[str, Any]) -> str:
    """Returns the rows of a `usage` document as CSV, under a line of headers."""
    out = io.StringIO()
    out.write(",".join(("name", *_HOURS)) + "\n")
    # Names are always quoted, as some spreadsheets also split at a semicolon.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for row in document["rows"]:
        hours = (None if row[key] is None else Decimal(f"{row[key]:.6f}") for key in _HOURS)
        writer.writerow([_as_text(row["name"]), *hours])
    return out.getvalue()


def _as_text(name: str) -> str:
    """Adds an apostrophe to a name that could be run as a formula, or changed into a number."""
    name = printable(name)
    if not name or (name[0].isalpha() and not _LOOKS_LIKE_A_VALUE.fullmatch(name)):
        return name
    return f"'{name}"
