"""Reads a period of the record in the form that `accounting.owed` counts."""

from collections.abc import Iterable
from typing import TypeVar

from django.db.models import F, Min, QuerySet, Subquery
from django.db.models.functions import Coalesce, Greatest, Least

from accounting.models import LASTING, CapacityChange, DemandSpan, Refund, Run
from accounting.owed import Record, Span, Timeline
from budgets.models import Cluster
from budgets.timeline import budgets_between
from common.clock import DAY

SPAN_FIELDS = ("account_id", "gpus", "started", "until")

Row = TypeVar("Row", Run, DemandSpan)


def overlapping(model: type[Row], cluster: Cluster, start: int, end: int) -> QuerySet[Row]:
    return model.objects.filter(cluster=cluster, until__gt=start, started__lt=end)


def read_record(cluster: Cluster, start: int, end: int) -> Record:
    return Record(
        funded=read_spans(Run, cluster, start, end, funded=True),
        unallocated=read_spans(Run, cluster, start, end, funded=False),
        demand=read_spans(DemandSpan, cluster, start, end),
        refunded=read_refunds(cluster, start, end),
    )


def read_spans(model: type[Row], cluster: Cluster, start: int, end: int, **having: bool) -> Iterable[Span]:
    """What `overlapping` finds, without reading the index of all that has ended since."""
    rows = overlapping(model, cluster, start, end).filter(**having).values_list(*SPAN_FIELDS)
    spans = rows.filter(until__lte=end + DAY).union(rows.filter(LASTING, until__gt=end + DAY), all=True)
    # A cursor bounds the memory, but costs round trips that a tick would notice.
    return spans.iterator() if end - start > DAY else spans


def read_refunds(cluster: Cluster, start: int, end: int) -> list[Span]:
    """A refund never exceeds what its run was charged, even if a late report has shortened that run."""
    refunds = Refund.objects.filter(cluster=cluster, ended__gt=start, started__lt=end, run__funded=True)
    within_the_run = Greatest("started", "run__started"), Least("ended", "run__until")
    return list(refunds.values_list("run__account_id", F("run__gpus") * F("sign"), *within_the_run))


def read_timeline(cluster: Cluster, start: int, end: int) -> Timeline:
    return Timeline(budgets_between(cluster, start, end), read_capacity(cluster, start, end))


def read_capacity(cluster: Cluster, start: int, end: int) -> list[tuple[int, int]]:
    changes = CapacityChange.objects.filter(cluster=cluster).order_by("since").values_list("since", "gpus")
    opening = Subquery(changes.filter(since__lte=start).reverse().values("since")[:1])
    return list(changes.filter(since__gte=Coalesce(opening, 0), since__lt=end) or changes[:1])


def first_on_record(cluster: Cluster, default: int) -> int:
    """When the first run or demand began, or `default` if that is earlier. Reads an index of all history."""
    firsts = (
        model.objects.filter(cluster=cluster).aggregate(first=Min("started", default=default))["first"]
        for model in (Run, DemandSpan)
    )
    return min(default, *firsts)
