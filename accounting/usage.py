"""Usage of every node for any period: the ledger where it is settled, and the record around that."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence, Set
from functools import lru_cache
from itertools import pairwise

from accounting.ledger import NOTHING, Totals, read_settled
from accounting.owed import Hours, Timeline, Usage, allocate, count_hours, tally_hours
from accounting.record import first_on_record, read_record, read_timeline
from budgets.models import Cluster
from common.clock import HOUR, WEEK, floor_hour


def usage_between(cluster: Cluster, start: int, end: int, only: Set[int] | None = None) -> Totals:
    """Subtree totals over exactly [start, end) by node id, with owed.CLUSTER and owed.UNKNOWN.

    A node with nothing may be left out. Runs that have not ended count up to `end`, so don't pass the future.
    """
    return usage_series(cluster, (start, end), only)[0]


def usage_series(cluster: Cluster, edges: Sequence[int], only: Set[int] | None = None) -> list[Totals]:
    """As `usage_between`, from each edge to the next. All but the first and last edge are whole hours."""
    return UsageReader(cluster, only).series(edges, only)


class UsageReader:
    """For several questions about the same nodes and period: it counts the unsettled ends once."""

    def __init__(self, cluster: Cluster, nodes: Set[int] | None) -> None:
        self._cluster, self._nodes = cluster, nodes
        self._count = lru_cache(maxsize=2)(self._count_from_record)

    def series(self, edges: Sequence[int], only: Set[int] | None) -> list[Totals]:
        """`only` are among the reader's nodes."""
        settled = read_settled(self._cluster, edges, only)
        series = [settled.between(first, last) for first, last in pairwise(edges)]
        busy_from = edges[0]
        if settled.start - edges[0] > WEEK:
            origin = (
                first_on_record(self._cluster, settled.start) if settled.origin is None else settled.origin
            )
            busy_from = max(edges[0], floor_hour(min(origin, settled.start)))
            _count_allocated_alone(self._cluster, edges, busy_from, only, series)
        for start, end in (*_weeks(busy_from, settled.start), *_weeks(settled.end, edges[-1])):
            counted = self._count(start, end)
            for totals, (first, last) in zip(series, pairwise(edges), strict=True):
                first, last = max(first, start), min(last, end)
                offset = first // HOUR - start // HOUR
                for node_id in (counted if only is None else counted.keys() & only) if first < last else ():
                    part = Usage.of(counted[node_id], offset, offset + count_hours(first, last))
                    totals[node_id] = part.plus(totals.get(node_id, NOTHING))
        return series

    def _count_from_record(self, start: int, end: int) -> dict[int, Hours]:
        timeline, record = read_timeline(self._cluster, start, end), read_record(self._cluster, start, end)
        return tally_hours(timeline, record, start, end, self._nodes)


def _weeks(start: int, end: int) -> Iterable[tuple[int, int]]:
    """Pieces that fit in memory, cut at whole hours."""
    return pairwise([start, *range(floor_hour(start) + WEEK, end, WEEK), end]) if start < end else ()


def _count_allocated_alone(
    cluster: Cluster, edges: Sequence[int], end: int, only: Set[int] | None, series: list[Totals]
) -> None:
    """Before anything ran, all hours between two changes are alike, so decades cost no more than a day."""
    if edges[0] >= end:
        return
    timeline = read_timeline(cluster, edges[0], end)
    for first, last in pairwise(_cut_at_changes(timeline, edges, end)):
        totals = series[bisect_right(edges, first) - 1]
        for node_id, (each,) in allocate(timeline, first, min(last, first + HOUR), only).items():
            part = Usage(allocated=each * count_hours(first, last))
            totals[node_id] = part.plus(totals.get(node_id, NOTHING))


def _cut_at_changes(timeline: Timeline, edges: Sequence[int], end: int) -> list[int]:
    changes = {
        edges[0],
        *(since for since, _ in timeline.budgets),
        *(since for since, _ in timeline.capacity),
    }
    cuts = {end, *edges, *(floor_hour(change) + step for change in changes for step in (0, HOUR))}
    return sorted(cut for cut in cuts if edges[0] <= cut <= end)
