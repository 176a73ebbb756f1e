"""Reads a number as a person typed it."""

import re
from decimal import Decimal

_GROUPING_SPACE = re.compile(r"(?<=\d)[\s']+(?=\d{3}(?!\d))")
_SPACE_BESIDE_A_MARK = re.compile(r"\s*([.,+-])\s*")
_GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+,\d*")
_PLAIN = re.compile(r"[+-]?(\d{1,15}(\.\d{0,20})?|\.\d{1,20})")


def read_number(text: str, *, percent: bool = False) -> Decimal:
    """Reads `12,5`, ` 12.5 `, `1 000` and `1,234.5`; raises ValueError for anything else.

    `12,500` is twelve and a half as a percent, which may also end in `%`, and 12500 otherwise.
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if percent:
        text = text.removesuffix("%").rstrip()
    text = _SPACE_BESIDE_A_MARK.sub(r"\1", _GROUPING_SPACE.sub("", text[:100]))
    if _GROUPED_BY_COMMAS.fullmatch(text) and not percent:
        text = text.replace(",", "")
    elif _GROUPED_BY_POINTS.fullmatch(text):
        text = text.replace(".", "")
    text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise ValueError("not a number")
    return Decimal(text)
