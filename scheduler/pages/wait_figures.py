"""Queue depth and waits by class of workload.

A wait is from joining the queue to the first start. Time that a workload was held is not in it.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

from django.db.models import Max, Q, QuerySet

from budgets.models import Cluster
from budgets.timeline import budget_at
from common import clock
from scheduler.engine import Settings
from scheduler.models import Starvation, Workload, WorkloadState

LARGE_GPUS = 64
CLASSES = {
    "debug": "One host, protected for 15 minutes at most",
    "interactive": "Sessions with someone at the keyboard",
    "one host": "Other funded work that fits on a host",
    "several hosts": f"Funded, and under {LARGE_GPUS} GPUs",
    "large": f"Funded, and {LARGE_GPUS} GPUs or more",
    "unallocated": "Free, and last in line",
}
STEPS = 96


@dataclass(frozen=True)
class ClassWaits:
    name: str
    meaning: str
    queued: int
    queued_gpus: int
    started: int
    median_seconds: int | None
    p90_seconds: int | None
    longest_seconds: int | None
    depth: list[float]  # the mean number waiting for a first start, in each step


@dataclass(frozen=True)
class Waits:
    start: int
    end: int
    step_seconds: int
    classes: list[ClassWaits]


def _class_of(gpus: int, min_runtime: int, interactive: bool, has_share: bool, host_gpus: int) -> str:
    if not (min_runtime and has_share):
        return "unallocated"
    if interactive:
        return "interactive"
    if gpus <= host_gpus:
        return "debug" if min_runtime <= Settings().express_runtime_seconds else "one host"
    return "large" if gpus >= LARGE_GPUS else "several hosts"


def _percentile(ordered: list[int], part: float) -> int | None:
    return ordered[ceil(part * len(ordered)) - 1] if ordered else None


def _depth(stays: list[tuple[int, int]], start: int, step: int) -> list[float]:
    """A stay counts in full for the steps from its first to its last, less what it missed of those two."""
    joined, missed = [0] * (STEPS + 1), [0] * (STEPS + 1)
    for since, until in stays:
        first, late = divmod(max(since - start, 0), step)
        last, part = divmod(min(until - start, STEPS * step), step)
        if (first, late) < (last, part):
            joined[first] += 1
            joined[last] -= 1
            missed[first] += late
            missed[last] -= part
    return [
        round(count - seconds / step, 2)
        for count, seconds in zip(accumulate(joined), missed[:STEPS], strict=False)
    ]


def waits_by_class(cluster: Cluster, days: int) -> Waits:
    end = clock.now()
    start, step = end - days * clock.DAY, days * clock.DAY // STEPS
    with_share = {node.id for node in budget_at(cluster, end) if node.cluster_share}
    host_gpus = cluster.hosts.aggregate(most=Max("gpus", default=0))["most"]
    in_period = (
        Q(first_started__gte=start) | Q(first_started=None, ended__gte=start) | Q(state=WorkloadState.QUEUED)
    )
    rows = Workload.objects.filter(in_period, cluster=cluster, gpus__gt=0).values_list(
        "gpus",
        "min_runtime",
        "interactive",
        "account_id",
        "state",
        "queued_at",
        "first_started",
        "first_wait",
        "ended",
    )
    waits, stays, queued = defaultdict(list), defaultdict(list), defaultdict(list)
    classes: dict[tuple[int, int, bool, bool], str] = {}
    for gpus, min_runtime, interactive, account, state, queued_at, first_started, first_wait, ended in rows:
        shape = gpus, min_runtime, interactive, account in with_share
        name = classes.get(shape) or classes.setdefault(shape, _class_of(*shape, host_gpus))
        if state == "queued":
            queued[name].append(gpus)
        if first_started is None:
            if queued_at is not None:
                stays[name].append((queued_at, ended or end))
        elif first_started >= start and first_wait is not None:
            waits[name].append(first_wait)
            stays[name].append((first_started - first_wait, first_started))

    def figures(name: str) -> ClassWaits:
        ordered = sorted(waits[name])
        median, p90, longest = (_percentile(ordered, part) for part in (0.5, 0.9, 1))
        depth = _depth(stays[name], start, step)
        return ClassWaits(
            name,
            CLASSES[name],
            len(queued[name]),
            sum(queued[name]),
            len(ordered),
            median,
            p90,
            longest,
            depth,
        )

    return Waits(start, end, step, [figures(name) for name in CLASSES])


def starvations(cluster: Cluster, days: int) -> QuerySet[Starvation]:
    """Newest first."""
    events = Starvation.objects.filter(cluster=cluster, noticed_at__gte=clock.now() - days * clock.DAY)
    return events.select_related("workload__account").order_by("-noticed_at", "-id")
