"""Reads a pasted list of people. No Django."""

import re
from fractions import Fraction

from common.errors import Refused
from common.numbers import read_number

LONGEST_LINE = 10_000

_BULLET = re.compile(r"^[-*•]\s+")
# The header that comes along when two columns are copied from a spreadsheet.
_HEADER = re.compile(r"(user ?name|user|name|person)s?[\s,;]+(shares?|percent|%)( ?\(%\))?", re.IGNORECASE)
_SEPARATOR = re.compile(r"[,;\t]")
_NAME_AND_REST = re.compile(r"([^\s,;]+)[\s,;]+(.*)")


def read_people(text: str) -> list[tuple[str, Fraction | None]]:
    """A line is a name with its share (`ana 12,5 %`), or names parted by commas, semicolons or tabs."""
    people: list[tuple[str, Fraction | None]] = []
    for number, written in enumerate(text.splitlines(), 1):
        line = _BULLET.sub("", written.replace("\ufeff", "").strip()).strip(",; \t")
        if len(line) > LONGEST_LINE:
            raise Refused(f"Line {number} is too long.", field="people")
        if not people and _HEADER.fullmatch(line):
            continue
        if (parts := _NAME_AND_REST.fullmatch(line)) and (share := _share(parts[2])) is not None:
            if not 0 <= share <= 100:
                raise Refused(f"Line {number}: a share must be from 0 to 100%.", field="people")
            people.append((parts[1], share))
            continue
        names = [name.strip() for name in _SEPARATOR.split(line) if name.strip()]
        if len(names) > 1 and any(_share(name) is not None for name in names):
            raise Refused(
                f"Line {number}: to give shares, put each person on a line of their own.", field="people"
            )
        people += [(name, None) for name in names]
    if not people:
        raise Refused("Name at least one person.", field="people")
    return people


def _share(text: str) -> Fraction | None:
    try:
        return Fraction(read_number(text, percent=True))
    except ValueError:
        return None
