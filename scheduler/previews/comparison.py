"""Two simulations of one week, side by side. Amounts are GPU-seconds, and waits seconds."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypedDict

from accounting.owed import CLUSTER, Usage, lineage, parents_in
from budgets.tree import BudgetNode
from scheduler.simulation.result import Simulation
from scheduler.simulation.summary import percentile, summarise


class Outcome(TypedDict):
    allocated: int
    owed: int
    delivered: int
    wait_p90: int | None


class NodeComparison(TypedDict):
    id: int
    path: str
    recorded: int  # what it was really delivered
    present: Outcome | None  # until that has been simulated
    proposed: Outcome


class Overall(TypedDict):
    owed_delivered: float | None
    occupancy: float
    preemptions: int
    wait_p90: int | None


class Comparison(TypedDict):
    workloads: int
    present: Overall | None
    proposed: Overall
    nodes: list[NodeComparison]  # those that the proposal names
    teams: list[NodeComparison]


def compare(
    present: Simulation | None, proposed: Simulation, recorded: Mapping[int, Usage], named: Collection[int]
) -> Comparison:
    budget, before, after = proposed.budget, _Side(present) if present else None, _Side(proposed)

    def rows(nodes: list[BudgetNode]) -> list[NodeComparison]:
        return [
            NodeComparison(
                id=node.id,
                path=node.path,
                recorded=recorded.get(node.id, Usage()).delivered,
                present=before.outcome(node.id) if before else None,
                proposed=after.outcome(node.id),
            )
            for node in nodes
            if node.cluster_share or any(recorded.get(node.id, ()))
        ]

    return Comparison(
        workloads=len(proposed.lives),
        present=before.overall() if before else None,
        proposed=after.overall(),
        nodes=rows([node for node in budget if node.id in named]),
        teams=rows(budget.teams(proposed.options.settings.team_depth)),
    )


class _Side:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._usage = simulation, simulation.usage()
        self._waits: dict[int, list[int]] = defaultdict(list)
        parents = parents_in(simulation.budget)
        for life in simulation.lives.values():
            if life.funded and life.joined is not None and not life.never:
                # One that never started counts with the time that it waited.
                over = life.runs[0].start if life.runs else simulation.end if life.left is None else life.left
                for node_id in lineage(life.account, parents):
                    self._waits[node_id].append(over - life.joined)

    def outcome(self, node_id: int) -> Outcome:
        usage = self._usage.get(node_id, Usage())
        wait = percentile(self._waits[node_id], 90)
        return Outcome(allocated=usage.allocated, owed=usage.owed, delivered=usage.delivered, wait_p90=wait)

    def overall(self) -> Overall:
        summary = summarise(self._simulation, team_depth=self._simulation.options.settings.team_depth)
        return Overall(
            owed_delivered=summary["owed_delivered"],
            occupancy=summary["occupancy"],
            preemptions=summary["funded_preemptions"],
            wait_p90=percentile(self._waits[CLUSTER], 90),
        )
