"""The fewest free GPUs that fit, then the first host. It keeps whole hosts free for large workloads."""

from heapq import nsmallest
from operator import attrgetter

from scheduler.engine.facts import Workload
from scheduler.engine.index import Slot


def choose(workload: Workload, candidates: list[Slot], count: int) -> list[Slot]:
    return nsmallest(count, candidates, key=attrgetter("free"))
