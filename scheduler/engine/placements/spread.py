"""The most free GPUs, then the first host. Few workloads share a host, and few hosts stay whole."""

from heapq import nlargest
from operator import attrgetter

from scheduler.engine.facts import Workload
from scheduler.engine.index import Slot


def choose(workload: Workload, candidates: list[Slot], count: int) -> list[Slot]:
    return nlargest(count, candidates, key=attrgetter("free"))
