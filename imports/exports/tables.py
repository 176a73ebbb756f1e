"""The exports that are tables."""

from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from operator import attrgetter
from typing import NamedTuple

from accounting.owed import UNKNOWN, Usage
from accounting.usage import usage_between
from budgets.accounts import Accounts
from budgets.models import Cluster
from budgets.timeline import budget_at
from common import clock
from common.errors import Refused
from common.tables.writing import Cell, Rows
from scheduler.previews.history import trace_from_history
from scheduler.simulation.trace import COLUMNS

HIGHEST_PRICE = 10**9
_AMOUNTS = ("allocated", "demand", "owed", "delivered", "unallocated", "refunded")


class Table(NamedTuple):
    header: list[str]
    rows: Rows


def tree_table(cluster: Cluster) -> Table:
    """Today's shares without loans, which end by themselves."""
    accounts = Accounts.load()
    rows: list[list[Cell]] = [
        [
            node.path,
            None if node.blank else round(node.own_share, 9),
            node.kind,
            "; ".join(accounts.managers_of(node.id)),
            node.max_gpus,
        ]
        for node in budget_at(cluster, clock.now())
        if not node.archived
    ]
    return Table(["path", "share", "kind", "managers", "max_gpus"], rows)


def checked_period(cluster: Cluster, start: int | None, end: int | None) -> tuple[int, int]:
    """By default, the lookback window. It never reaches into the future."""
    end = min(clock.now(), clock.now() if end is None else end)
    start = max(0, end - cluster.window_seconds) if start is None else start
    if start >= end:
        raise Refused("The period must begin before it ends, and before now.", field="from")
    return start, end


def usage_table(cluster: Cluster, start: int, end: int, price: Decimal | None) -> Table:
    """A node's row holds its whole subtree. Only delivered hours cost anything."""
    if price is not None and not (price.is_finite() and 0 <= price <= HIGHEST_PRICE):
        raise Refused(f"A price is from 0 to {HIGHEST_PRICE:,}.", field="price")
    totals = usage_between(cluster, start, end)
    period = [clock.to_rfc3339(start), clock.to_rfc3339(end)]

    def row(path: str, kind: str, usage: Usage) -> list[Cell]:
        hours = [round(Decimal(getattr(usage, name)) / clock.HOUR, 4) for name in _AMOUNTS]
        if price is None:
            return [path, kind, *period, *hours]
        cost = (usage.delivered * price / clock.HOUR).quantize(Decimal("0.01"), ROUND_HALF_UP)
        return [path, kind, *period, *hours, price, cost]

    rows = [
        row(node.path, node.kind, totals.get(node.id, Usage()))
        for node in budget_at(cluster, clock.now())
        if not node.archived or any(totals.get(node.id, ()))
    ]
    if any(totals.get(UNKNOWN, ())):
        rows.append(row("(unknown accounts)", "", totals[UNKNOWN]))
    return Table(
        ["path", "kind", "from", "to", *_AMOUNTS, *(() if price is None else ("price", "cost"))], rows
    )


def trace_table(cluster: Cluster, start: int, end: int) -> Table:
    return Table(COLUMNS, _trace_rows(cluster, start, end))


def _trace_rows(cluster: Cluster, start: int, end: int) -> Iterator[list[Cell]]:
    all_but_last = attrgetter(*COLUMNS[:-1])
    for workload in trace_from_history(cluster, start, end):
        workload.account = workload.account or "unknown"
        yield [*all_but_last(workload), clock.to_rfc3339(start + workload.submitted)]
