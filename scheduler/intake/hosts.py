"""Applies what a report says of hosts."""

from collections.abc import Iterable

from scheduler.intake.schema import Report
from scheduler.models import Host, HostState
from scheduler.services.change import Change


def take_hosts(change: Change, report: Report) -> bool:
    """Whether anything changed."""
    changed = False
    for reported in report.hosts or ():
        host = change.hosts.get(reported.name) or Host(cluster=change.cluster, name=reported.name, gpus=-1)
        facts = (report.agent, reported.gpus, reported.state, reported.labels or {})
        if facts != (host.agent, host.gpus, host.reported_state, host.labels):
            host.agent, host.gpus, host.reported_state, host.labels = facts
            host.resuming = host.resuming and reported.state == HostState.DRAINING
            change.touch_host(host)
            changed = True
    return changed


def hosts_of_agent(change: Change, agent: str) -> list[Host]:
    """Those that are not known to be down."""
    return [host for host in change.hosts.values() if host.agent == agent and host.state != HostState.DOWN]


def absent_hosts(change: Change, report: Report) -> list[Host]:
    if not report.complete or report.hosts is None:
        return []
    present = {host.name for host in report.hosts}
    return [host for host in hosts_of_agent(change, report.agent) if host.name not in present]


def mark_down(change: Change, hosts: Iterable[Host]) -> None:
    for host in hosts:
        host.reported_state = HostState.DOWN
        change.touch_host(host)
