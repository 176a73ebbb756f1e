"""Reads a pasted list of people. No Django."""

import re
from fractions import Fraction

from common.errors import Refused
from common.numbers import read_number

LONGEST_LINE = 10_000

Person = tuple[str, Fraction | None]

_BULLET = re.compile(r"^[-*•]\s+")
# The header that comes along when two columns are copied from a spreadsheet.
_HEADER = re.compile(r"(user ?name|user|name|person)s?[\s,;]+(shares?|percent|%)( ?\(%\))?", re.IGNORECASE)
_SEPARATOR = re.compile(r"[,;\t]")
_NAME_AND_REST = re.compile(r"([^\s,;]+)[\s,;]+(.*)")


def read_people(text: str) -> list[Person]:
    """Names parted by commas, semicolons, tabs or lines; or one to a line with its share: `ana 12,5 %`."""
    lines = {number: _read_line(number, line) for number, line in enumerate(text.splitlines(), 1)}
    people = [person for line in lines.values() for person in line]
    if not people:
        raise Refused("Name at least one person.", field="people")
    gives_shares = any(share is not None for _, share in people)
    for number, line in lines.items():
        # Else a share that can't be read would pass for a second person.
        if len(line) > 1 and (gives_shares or any(_share(name) is not None for name, _ in line)):
            raise _fault(number, "to give shares, write one name and one percent on each line.")
    return people


def _read_line(number: int, written: str) -> list[Person]:
    line = _BULLET.sub("", written.replace("\ufeff", "").replace('"', "").strip()).strip(",; \t")
    if len(line) > LONGEST_LINE:
        raise _fault(number, "it is too long.")
    if _HEADER.fullmatch(line):
        return []
    if (parts := _NAME_AND_REST.fullmatch(line)) and (share := _share(parts[2])) is not None:
        if parts[1].casefold() in ("total", "sum"):
            raise _fault(number, "this looks like a total, not a person. Remove it.")
        if not 0 <= share <= 100:
            raise _fault(number, "a share must be from 0 to 100%.")
        return [(parts[1], share)]
    return [(name.strip(), None) for name in _SEPARATOR.split(line) if name.strip()]


def _fault(number: int, sentence: str) -> Refused:
    return Refused(f"Line {number}: {sentence}", field="people")


def _share(text: str) -> Fraction | None:
    try:
        return Fraction(read_number(text, percent=True))
    except ValueError:
        return None
