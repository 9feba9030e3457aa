"""Apostrophe escaping of CSV cells that a spreadsheet would run as a formula or reformat."""

import re

# In locales whose list separator is a semicolon, Excel starts a new cell after one, even in quotes.
_FORMULA = r"""(?<![^;\t\r\n])(?=['" ]*[=+\-@＝＋－＠])"""
# Numbers and dates that would lose digits or change form, and text that the reader strips or nulls.
_REFORMATTED = r"\A(?='*(?:\s|(?:0\d+|\d{12,}|\d+[eE]\d+|\d+(?:[-/:]\d+)+|\d+\.\d*0|NULL|\\N)\Z))"
_NEEDS_ESCAPE = re.compile(f"{_FORMULA}|{_REFORMATTED}")
_ESCAPE = re.compile(f"(?:{_FORMULA}|{_REFORMATTED})'")


def escape_cell(cell: str) -> str:
    """Prefix an apostrophe where needed to keep `cell` as text.

    >>> [escape_cell(cell) for cell in ("=1+1", "007", "'70s")]
    ["'=1+1", "'007", "'70s"]
    """
    return _NEEDS_ESCAPE.sub("'", cell)


def unescape_cell(cell: str) -> str:
    return _ESCAPE.sub("", cell) if "'" in cell else cell
