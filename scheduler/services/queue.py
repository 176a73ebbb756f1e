"""The service's own queue: workloads submitted over REST, for backends that have no queue."""

from typing import Any

from django.contrib.auth.models import User

from budgets import history
from budgets.models import Cluster
from budgets.rights import Rights
from common.errors import Conflict, Forbidden, Refused
from scheduler.models import ENDED_STATES, Workload, WorkloadState
from scheduler.services.change import Change, changing
from scheduler.services.lifecycle import advance, foretell, move_to
from scheduler.services.terms import minimum_runtime

# "no" on the hosts of a backend that runs no commands. Starting one there would only preempt others.
COMMANDS_LABEL = "fairhours/commands"


def enqueue(cluster: Cluster, *, min_runtime: int | None = None, **fields: Any) -> Workload:
    """`fields` are Workload's. The caller has checked that the user may charge the account."""
    with changing(cluster) as change:
        if change.hosts and all(host.labels.get(COMMANDS_LABEL) == "no" for host in change.hosts.values()):
            raise Conflict(f"{cluster.name} has a queue of its own. Submit there, with sbatch or kubectl.")
        workload = Workload(
            cluster=cluster,
            key=_next_key(change),
            min_runtime=minimum_runtime(cluster, min_runtime),
            submitted=change.now,
            queued_at=change.now,
            **fields,
        )
        if misfit := change.terms.misfit(workload):
            raise Refused(f"It could never run here: {misfit}.", field="gpus")
        move_to(change, workload, WorkloadState.QUEUED, change.now)
    return workload


def may_cancel(user: User, workload: Workload) -> bool:
    if user.is_superuser or workload.user == user.username:
        return True
    return Rights(user).manages(workload.account_id)


def cancel(workload: Workload, *, actor: User) -> Workload:
    """A queued one ends at once. A running one gets a `stop`, and ends when that is reported done."""
    if not may_cancel(actor, workload):
        raise Forbidden("Only its owner, a manager of its account or an admin may cancel a workload.")
    if not workload.is_own:
        raise Conflict(f"{workload.key} is in its backend's queue. Cancel it there, with scancel or kubectl.")
    with changing(workload.cluster) as change:
        workload = change.workloads([workload.key])[workload.key]
        if workload.next_state == WorkloadState.CANCELLED:
            return workload
        if workload.state in ENDED_STATES:
            raise Conflict(f"{workload.key} has already {workload.state}.")
        foretell(workload, WorkloadState.CANCELLED)
        advance(change, workload, change.now)
        if actor.username != workload.user:
            history.record(
                actor=actor,
                action="workload.cancel",
                summary=f"Cancelled {workload.user}'s workload {workload.key}",
                cluster=change.cluster,
                node=workload.account_id,
            )
    return workload


def _next_key(change: Change) -> str:
    """Short enough to type, and unlike the plain numbers of a Slurm on the same cluster."""
    while True:
        change.status.submissions += 1
        key = f"w{change.status.submissions}"
        if not change.workloads([key]):
            return key
