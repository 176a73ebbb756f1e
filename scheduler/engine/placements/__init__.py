"""The policy picks the workload; a placement picks its hosts, among those with enough free GPUs."""

from typing import Protocol

from scheduler.engine.facts import Workload
from scheduler.engine.index import Slot
from scheduler.engine.placements import best_fit, spread


class Placement(Protocol):
    def __call__(self, workload: Workload, candidates: list[Slot], count: int) -> list[Slot]:
        """The best `count` of the candidates, or all if there are fewer. They come in order of name."""


PLACEMENTS: dict[str, Placement] = {"best-fit": best_fit.choose, "spread": spread.choose}
