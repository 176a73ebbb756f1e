"""Slurm's accounts and users, however they were listed, as a budget."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from budgets.files import BudgetFile
from budgets.names import MAX_DEPTH, name_fault
from budgets.tree import PERSON, PROGRAM, PROJECT, BudgetRow
from common.errors import Refused
from common.tables.cells import Skipped, at_line, quoted

ROOT = "root"
_USE_PARENT = ("parent", "2147483647")


@dataclass
class Association:
    line: int
    name: str
    parent: str  # an account's name
    is_user: bool
    weight: Fraction | None  # None: it shares its parent's
    max_gpus: int | None = None


def read_weight(text: str, line: int) -> Fraction | None:
    if text.lower() in _USE_PARENT:
        return None
    if text and not (text.isdecimal() and len(text) <= 10):
        raise at_line(line, f"the share {quoted(text)} is neither a whole number nor “parent”.")
    return Fraction(int(text or 1))


@dataclass
class Associations:
    """Collects them in any order."""

    notes: list[str]
    skipped: list[Skipped] = field(default_factory=list)
    coordinators: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by account
    _accounts: dict[str, Association] = field(default_factory=dict)
    _children: dict[str, list[Association]] = field(default_factory=lambda: defaultdict(list))
    _users: set[tuple[str, str]] = field(default_factory=set)

    def add(self, entry: Association) -> None:
        if fault := name_fault(entry.name):
            raise at_line(entry.line, fault)
        if entry.name == ROOT and (not entry.is_user or entry.parent == ROOT):
            self.skip(entry.line, "Slurm's own root user" if entry.is_user else "root is the cluster itself")
        elif entry.is_user and (entry.parent, entry.name) in self._users:
            self.skip(entry.line, "the same user and account again, as for another partition")
        elif not entry.is_user and (earlier := self._accounts.get(entry.name)):
            raise at_line(entry.line, f"the account {quoted(entry.name)} is also on line {earlier.line}.")
        else:
            if entry.is_user:
                self._users.add((entry.parent, entry.name))
            else:
                self._accounts[entry.name] = entry
            self._children[entry.parent].append(entry)

    def skip(self, line: int, reason: str) -> None:
        self.skipped.append(Skipped(line, reason))

    def to_budget(self) -> BudgetFile:
        for parent, children in self._children.items():
            if parent != ROOT and parent not in self._accounts:
                raise at_line(children[0].line, f"its account, {quoted(parent)}, is not in the file.")
        unreached = dict(self._accounts)
        rows = list(self._rows(ROOT, "", unreached, depth=1))
        for account in unreached.values():
            raise at_line(account.line, f"the parents of {quoted(account.name)} never lead up to root.")
        if not rows:
            raise Refused("The file lists no account and no user besides root.")
        if risen := [account.name for account in self._accounts.values() if account.weight is None]:
            self.notes.append(
                f"The children of accounts with Fairshare=parent rise a level: {', '.join(risen[:20])}. "
                "A job that names one of them counts as unallocated."
            )
        return BudgetFile(rows, self.notes, sorted(self.skipped, key=lambda skipped: skipped.line))

    def _members(self, account: str, unreached: dict[str, Association]) -> list[Association]:
        """Its children, with those of a child that has no weight in that child's place."""
        members, waiting = [], self._children.get(account, [])[::-1]
        while waiting:
            child = waiting.pop()
            if not child.is_user:
                del unreached[child.name]
            if child.is_user or child.weight is not None:
                members.append(child)
            else:
                waiting += self._children.get(child.name, [])[::-1]
        return members

    def _rows(
        self, account: str, prefix: str, unreached: dict[str, Association], depth: int
    ) -> Iterator[BudgetRow]:
        members = self._members(account, unreached)
        if members and depth > MAX_DEPTH:
            raise at_line(members[0].line, f"the tree may be {MAX_DEPTH} levels deep at most.")
        given = [member.weight for member in members if member.weight]
        usual = sum(given, Fraction(0)) / len(given) if given else Fraction(1)
        if given and any(member.weight is None for member in members):
            self.notes.append(
                f"Under {account}, users with Fairshare=parent were given their siblings' mean weight."
            )
        by_name: dict[str, Association] = {}
        weights: dict[str, Fraction] = defaultdict(Fraction)
        for member in members:
            if by_name.setdefault(member.name, member).is_user != member.is_user:
                raise at_line(
                    member.line, f"{quoted(member.name)} is both a user and an account under {account}."
                )
            weights[member.name] += usual if member.weight is None else member.weight
        total = sum(weights.values()) or 1
        for name, member in by_name.items():
            kind = PERSON if member.is_user else PROJECT if prefix else PROGRAM
            managers = (
                None if member.is_user else tuple(dict.fromkeys(self.coordinators.get(name, ()))) or None
            )
            yield BudgetRow(
                prefix + name, 100 * weights[name] / total, kind, managers, member.max_gpus, member.line
            )
            if not member.is_user:
                yield from self._rows(name, f"{prefix}{name}/", unreached, depth + 1)
