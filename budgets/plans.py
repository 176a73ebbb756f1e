"""What is still to happen to a cluster's budget."""

from collections.abc import Container

from django.db.models import Prefetch, QuerySet

from budgets.models import Cluster, Loan, ScheduledChange, Share
from common import clock


def scheduled_changes(cluster: Cluster) -> QuerySet[ScheduledChange]:
    shares = Prefetch("shares", Share.objects.select_related("node").order_by("node_id"))
    upcoming = cluster.scheduled_changes.filter(at__gt=clock.now())
    return upcoming.select_related("author", "parent").prefetch_related(shares)


def scheduled_under(cluster: Cluster, parent_ids: Container[int | None]) -> list[ScheduledChange]:
    return [change for change in scheduled_changes(cluster) if change.parent_id in parent_ids]


def open_loans(cluster: Cluster) -> QuerySet[Loan]:
    """Running or yet to start; the first to end comes first."""
    loans = cluster.loans.filter(ends__gt=clock.now()).order_by("ends", "id")
    return loans.select_related("author", "lender", "borrower", "request__asker")
