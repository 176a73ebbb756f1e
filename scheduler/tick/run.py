"""One tick: read without a lock, plan, then commit in one short transaction."""

from django.db import transaction
from django.db.models import F

from budgets.models import Cluster
from common import clock
from notifications.services import notify_many
from scheduler import engine
from scheduler.models import ClusterStatus, Ordering
from scheduler.services.change import Change, changing
from scheduler.services.contracts import follow_budget
from scheduler.tick import decisions, notices
from scheduler.tick.conflicts import missed_by, still_valid
from scheduler.tick.ordering import etag_of, ordering_of
from scheduler.tick.requests import request_tick
from scheduler.tick.snapshot import Snapshot, read_snapshot


def tick(cluster_id: int) -> bool:
    """Whether its plan was committed."""
    cluster = Cluster.objects.annotate(followed=F("status__budget_version")).get(pk=cluster_id)
    if cluster.followed != cluster.budget_version:
        follow_budget(cluster)
    snapshot = read_snapshot(cluster, clock.now())
    return commit(snapshot, engine.plan(snapshot.state, snapshot.now, explain=True))


def commit(snapshot: Snapshot, plan: engine.Plan) -> bool:
    cluster = snapshot.cluster
    ordering = ordering_of(snapshot, plan)
    etag = etag_of(ordering)
    with transaction.atomic():
        if not _claim(snapshot):
            request_tick(cluster.pk)  # the winner may have read less than we did
            return False
        with changing(cluster, then_tick=False) as change:
            decided = _decide(change, snapshot, plan)
            _store(ordering)
            status = change.status
            status.ticked_at, status.as_of, status.ordering_etag = snapshot.now, ordering.as_of, etag
    # Outside the lock: nothing here may hold up a report, or undo a decision by failing.
    messages = notices.warning_messages(snapshot, status.warnings)
    if decided:
        messages += notices.preemption_messages(snapshot, decided)
    if not status.is_stale(snapshot.now):
        messages += notices.record_starvation(snapshot, plan, ordering)
    notify_many(messages)
    return True


def _claim(snapshot: Snapshot) -> bool:
    """Move the tick number on, unless another tick has, or the budget or mode is no longer what we read."""
    cluster = snapshot.cluster
    unchanged = Cluster.objects.filter(
        pk=cluster.pk, budget_version=cluster.budget_version, mode=cluster.mode
    )
    row = ClusterStatus.objects.filter(cluster__in=unchanged, tick=snapshot.status.tick)
    return bool(row.update(tick=F("tick") + 1))


def _decide(change: Change, snapshot: Snapshot, plan: engine.Plan) -> engine.Plan | None:
    """Gives the part of the plan that became decisions."""
    if decisions.drop_dead_decisions(change, snapshot):
        request_tick(change.cluster.pk)  # the plan counted on them
        return None
    if change.cluster.mode != Cluster.Mode.ENFORCE:
        change.status.memory, change.status.warnings = plan.memory, []
    if not snapshot.decides:
        return None
    missed = missed_by(snapshot, change)
    plan = still_valid(plan, snapshot, missed)
    decisions.decide_workloads(change, snapshot, plan, missed)
    decisions.list_ready_starts(change, snapshot, missed)
    decisions.decide_hosts(change, snapshot, plan, missed)
    change.status.memory, change.status.warnings = plan.memory, notices.protection_warnings(snapshot, plan)
    return plan


def _store(ordering: Ordering) -> None:
    fields = ["tick", "as_of", "accounts", "workloads", "reasons", "proposed"]
    Ordering.objects.bulk_create(
        [ordering], update_conflicts=True, unique_fields=["cluster"], update_fields=fields
    )
