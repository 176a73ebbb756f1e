"""The workloads that could start, in lines."""

from bisect import bisect_left, insort
from operator import attrgetter

from scheduler.engine.index import NOTHING_QUEUED, Account, Entry, Line, LineKey

_age = attrgetter("age")


class Queue:
    """A funded line is also in its account's `lines`. No collection here has an order that means anything."""

    def __init__(self) -> None:
        self.lines: dict[LineKey, Line] = {}
        self.unallocated: set[Line] = set()
        self.debug: set[Line] = set()
        self.gangs: set[Line] = set()  # funded
        self.whole_host: set[Line] = set()  # funded, and no gang

    def add(self, entry: Entry, *, is_debug: bool) -> None:
        workload = entry.workload
        key = LineKey(
            entry.account,
            workload.user,
            entry.shape,
            entry.protection,
            workload.priority,
            workload.interactive,
            is_debug,
        )
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Line(key, entry.shape)
            for group in self._groups(key):
                group.add(line)
            if entry.protection:
                entry.charged.lines.append(line)
                _count_width(entry.charged, entry.shape.width, 1)
        insort(line.entries, entry, key=_age)
        entry.line = line

    def remove(self, entry: Entry, line: Line) -> None:
        del line.entries[bisect_left(line.entries, entry.age, key=_age)]
        entry.line = None
        if not line.entries:
            del self.lines[line.key]
            for group in self._groups(line.key):
                group.remove(line)
            if entry.protection:
                entry.charged.lines.remove(line)
                _count_width(entry.charged, entry.shape.width, -1)

    def _groups(self, key: LineKey) -> list[set[Line]]:
        if not key.protection:
            return [self.unallocated]
        groups = [self.debug] if key.is_debug else []
        if key.shape.is_large:
            groups.append(self.gangs if key.shape.is_gang else self.whole_host)
        return groups


def _count_width(leaf: Account, width: int, change: int) -> None:
    for account in leaf.lineage:
        widths = account.widths
        widths[width] = widths.get(width, 0) + change
        if not widths[width]:
            del widths[width]
            account.narrowest = min(widths, default=NOTHING_QUEUED)
        elif width < account.narrowest:
            account.narrowest = width
