"""One node's usage over a period, set beside that of the teams or people beneath it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from accounting.ledger import NOTHING, Totals
from accounting.owed import CLUSTER, UNKNOWN, Usage
from accounting.periods import Period
from accounting.runs import idle_time
from accounting.usage import UsageReader
from budgets.colours import team_tones
from budgets.models import Cluster
from budgets.timeline import budget_at
from budgets.tree import Budget, BudgetNode
from common import clock
from common.charts import TEAM_COLOURS

# A team that got at least this much of what it was owed was well served; under the second, badly.
WELL_SERVED, BADLY_SERVED = 0.95, 0.8


class Line(NamedTuple):
    node: BudgetNode
    usage: Usage
    idle: int
    tone: str

    @property
    def verdict(self) -> str:
        return verdict_on(self.usage.met)


class Step(NamedTuple):
    period: Period
    usage: Usage
    beneath: Totals


def verdict_on(met: float | None) -> str:
    """As a tone."""
    return (
        "neutral"
        if met is None
        else "good"
        if met >= WELL_SERVED
        else "warn"
        if met >= BADLY_SERVED
        else "bad"
    )


def tree_of(cluster: Cluster, period: Period) -> Budget:
    """The tree as it stood when the period ended, so that a later move changes no past report."""
    return budget_at(cluster, period.end)


class Report:
    """With no node, of the whole cluster. Each part is read when it is first asked for."""

    def __init__(self, cluster: Cluster, period: Period, budget: Budget, node: BudgetNode | None) -> None:
        self.cluster, self.period, self.budget, self.node = cluster, period, budget, node
        self.key = node.id if node else CLUSTER
        self.above_teams = node is None or node.depth < cluster.team_depth
        deepest = max(cluster.team_depth, node.depth + 1 if node else 1)
        beneath = budget.descendants(node.id if node else None)
        self._shown = {self.key, UNKNOWN, *(each.id for each in beneath if each.depth <= deepest)}
        self._reader = UsageReader(cluster, self._shown)

    @property
    def total(self) -> Usage:
        return self._usage.get(self.key, NOTHING)

    @property
    def on_unknown_accounts(self) -> int:
        return 0 if self.node else self._usage.get(UNKNOWN, NOTHING).occupied

    @property
    def idle(self) -> int:
        return self._idle[self.key]

    @cached_property
    def children(self) -> list[Line]:
        return self._worst_first(self._active_children(self.node))

    @cached_property
    def compared(self) -> list[Line]:
        """The teams beneath the node; from a team down, its children."""
        return self._worst_first(self._teams(self.node)) if self.above_teams else self.children

    @property
    def met(self) -> float | None:
        """Above the teams, the owed time that reached them: one's surplus makes up for no other's lack."""
        if not (self.above_teams and self.compared):
            return self.total.met
        owed = sum(line.usage.owed for line in self.compared)
        return 1 - sum(line.usage.unmet for line in self.compared) / owed if owed else None

    @property
    def verdict(self) -> str:
        return verdict_on(self.met)

    @property
    def worst(self) -> Line | None:
        return next((line for line in self.compared if line.usage.owed), None)

    @cached_property
    def most_unallocated(self) -> list[Line]:
        lines = (line for line in self.compared if line.usage.unallocated)
        return sorted(lines, key=lambda line: -line.usage.unallocated)

    @cached_property
    def most_idle(self) -> list[Line]:
        return sorted((line for line in self.compared if line.idle), key=lambda line: -line.idle)

    @cached_property
    def stacked(self) -> list[Line]:
        """The teams that a chart over time tells apart; none where there are more than it has colours."""
        teams = [line for line in self.compared if line.usage.delivered] if self.above_teams else []
        return sorted(teams, key=lambda line: line.node.path) if len(teams) <= TEAM_COLOURS else []

    @cached_property
    def steps(self) -> list[Step]:
        edges = self.period.edges()
        series = self._reader.series(edges, {self.key, *(line.node.id for line in self.stacked)})
        return [
            Step(Period(*ends), totals.get(self.key, NOTHING), totals)
            for ends, totals in zip(pairwise(edges), series, strict=True)
        ]

    @cached_property
    def tones(self) -> Mapping[int, str]:
        return team_tones(budget_at(self.cluster, clock.now()), self.cluster.team_depth)

    @cached_property
    def _usage(self) -> Totals:
        return self._reader.series(self.period, self._shown)[0]

    @cached_property
    def _idle(self) -> Counter[int]:
        return idle_time(self.cluster, self.period, self.budget, self.node)

    def _active_children(self, parent: BudgetNode | None) -> list[BudgetNode]:
        """Archived ones too, if they had anything in the period."""
        children = self.budget.children(parent.id if parent else None)
        return [child for child in children if child.cluster_share or any(self._usage.get(child.id, ()))]

    def _teams(self, parent: BudgetNode | None) -> Iterator[BudgetNode]:
        for child in self._active_children(parent):
            if child.depth < self.cluster.team_depth and self._active_children(child):
                yield from self._teams(child)
            else:
                yield child

    def _worst_first(self, nodes: Iterable[BudgetNode]) -> list[Line]:
        lines = [
            Line(node, self._usage.get(node.id, NOTHING), self._idle[node.id], self.tones[node.id])
            for node in nodes
        ]
        # Those that were owed nothing come last.
        return sorted(
            lines, key=lambda line: (not line.usage.owed, line.usage.met, -line.usage.owed, line.node.path)
        )
