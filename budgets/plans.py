"""What is still to happen to a cluster's budget."""

from django.db.models import Prefetch, QuerySet

from budgets.models import Cluster, Loan, ScheduledChange, Share
from common import clock


def scheduled_changes(cluster: Cluster) -> QuerySet[ScheduledChange]:
    shares = Prefetch("shares", Share.objects.select_related("node").order_by("node_id"))
    upcoming = cluster.scheduled_changes.filter(at__gt=clock.now())
    return upcoming.select_related("author", "parent").prefetch_related(shares)


def open_loans(cluster: Cluster) -> QuerySet[Loan]:
    """Running or yet to start; the first to end comes first."""
    loans = cluster.loans.filter(ends__gt=clock.now()).order_by("ends", "id")
    return loans.select_related("author", "lender", "borrower")
