"""The runs behind a node's figures, and the GPUs that they held idle."""

from collections import Counter

from django.db import models
from django.db.models import F, FloatField, QuerySet, Sum
from django.db.models.functions import Greatest, Least

from accounting.models import IDLE_BELOW, Run
from accounting.owed import lineage, parents_in
from accounting.periods import Period
from accounting.record import overlapping
from budgets.models import Cluster
from budgets.tree import Budget, BudgetNode


class Show(models.TextChoices):
    ALL = "all", "All"
    FUNDED = "funded", "Funded"
    UNALLOCATED = "unallocated", "Unallocated"
    UNKNOWN = "unknown", "On unknown accounts"
    IDLE = "idle", "Idle"


CONDITIONS = {
    Show.ALL: models.Q(),
    Show.FUNDED: models.Q(funded=True),
    Show.UNALLOCATED: models.Q(funded=False),
    Show.UNKNOWN: models.Q(account=None),
    Show.IDLE: models.Q(utilisation__lt=IDLE_BELOW),
}


def runs_of(
    cluster: Cluster, period: Period, budget: Budget, node: BudgetNode | None, show: str = Show.ALL
) -> QuerySet[Run]:
    """Those in a subtree, or in the whole cluster, that overlap the period; the latest to end come first."""
    runs = overlapping(Run, cluster, *period).filter(CONDITIONS[Show(show)])
    if node:
        runs = runs.filter(account__in=[node.id, *(below.id for below in budget.descendants(node.id))])
    return runs.order_by("-until", "-started", "-pk")


def idle_time(
    cluster: Cluster, period: Period, budget: Budget, top: BudgetNode | None = None
) -> Counter[int]:
    """For each subtree from `top` down, the GPU-seconds that its idle runs held and did not use.

    It stays out of the ledger, since a run's mean utilisation moves with every report.
    """
    seconds = Least("until", period.end) - Greatest("started", period.start)
    unused = Sum((1 - F("utilisation")) * F("gpus") * seconds, output_field=FloatField())
    by_account = runs_of(cluster, period, budget, top, Show.IDLE).order_by().values_list("account_id")
    parents = parents_in(budget)
    idle: Counter[int] = Counter()
    for account, amount in by_account.annotate(unused=unused):
        for node_id in lineage(account, parents):
            idle[node_id] += round(amount)
    return idle
