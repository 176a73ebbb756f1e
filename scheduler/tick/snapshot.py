"""Reads a cluster for a tick, without any lock and in a fixed number of queries."""

from collections import defaultdict
from dataclasses import dataclass

from accounting.window import window_usage
from budgets.models import Cluster
from budgets.timeline import budget_at
from budgets.tree import Budget
from scheduler.engine import ClusterState
from scheduler.models import Agent, ClusterStatus, Decision, Host, HostState, Workload, WorkloadState
from scheduler.models.status import STALE_AFTER_SECONDS
from scheduler.services.change import status_of
from scheduler.services.lifecycle import ASKING
from scheduler.tick.translate import (
    WORKLOAD_FIELDS,
    WorkloadRow,
    engine_holding,
    engine_host,
    engine_settings,
    engine_workload,
)


@dataclass(frozen=True)
class Snapshot:
    cluster: Cluster
    now: int
    status: ClusterStatus
    budget: Budget
    hosts: dict[str, Host]
    silent_hosts: list[str]  # their agent has stopped reporting, so the engine is not shown them
    workloads: dict[str, WorkloadRow]
    starting: list[str]  # queued, with hosts promised by an earlier tick
    state: ClusterState

    @property
    def decides(self) -> bool:
        """Whether this tick's plan is to be carried out."""
        return self.cluster.mode == Cluster.Mode.ENFORCE and not self.status.is_stale(self.now)


def read_snapshot(cluster: Cluster, now: int) -> Snapshot:
    # The status goes first: whatever is written during the other reads then has a later revision than it.
    status = status_of(cluster)
    budget = budget_at(cluster, now)
    hosts = {host.name: host for host in Host.objects.filter(cluster=cluster)}
    agents = Agent.objects.filter(cluster=cluster, reported_at__lt=now - STALE_AFTER_SECONDS)
    silent_agents = set() if status.is_stale(now) else set(agents.values_list("name", flat=True))
    silent = {
        host.name for host in hosts.values() if host.agent in silent_agents and host.state != HostState.DOWN
    }
    decisions = defaultdict(list)
    for decision in Decision.objects.filter(cluster=cluster).open():
        decisions[decision.workload_id].append(decision)
    rows = Workload.objects.filter(cluster=cluster, state__in=ASKING).values_list(
        *WORKLOAD_FIELDS, named=True
    )
    workloads: dict[str, WorkloadRow] = {row.key: row for row in rows}

    shown = [engine_host(host) for host in hosts.values() if host.name not in silent]
    state = ClusterState(engine_settings(cluster), budget, shown, window_usage(cluster, now), status.memory)
    starting = []
    for row in workloads.values():
        holding = engine_holding(row, decisions.get(row.id, ()))
        if holding:
            state.put(engine_workload(row), holding)
            if row.state == WorkloadState.QUEUED:
                starting.append(row.key)
        elif row.state == WorkloadState.QUEUED:
            state.put(engine_workload(row))
    starting.sort(key=lambda key: decisions[workloads[key].id][0].pk)
    return Snapshot(cluster, now, status, budget, hosts, sorted(silent), workloads, starting, state)
