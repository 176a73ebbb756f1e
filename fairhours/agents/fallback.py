"""What to start while the service is away: the last known order, on free GPUs only."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fairhours.agents.backend import Decision, Observation, Workload
from fairhours.client import Ordering

REASON = {"code": "service_away", "text": "Started in the last known order while the service was away."}


def starts_without_service(
    observation: Observation, waiting: list[Workload], ordering: Ordering, promised: list[Decision]
) -> Iterator[Decision]:
    """`promised` are starts that were carried out but do not show as runs yet."""
    free = Counter({host.name: host.gpus for host in observation.hosts if host.state == "up"})
    up = list(free)
    held = [run.hosts for workload in observation.workloads if (run := workload.live_run)]
    for taken in held + [start.hosts for start in promised]:
        free.subtract(taken)
    usable = Counter({name: max(free[name], 0) for name in up})
    host_size = max((host.gpus for host in observation.hosts), default=0)
    started = {start.workload for start in promised}
    for workload in in_last_known_order(waiting, ordering):
        if workload.id not in started and (hosts := _place(workload, usable, host_size)):
            usable.subtract(hosts)
            yield Decision(f"away-{workload.id}", "start", workload.id, hosts, REASON)


def in_last_known_order(waiting: list[Workload], ordering: Ordering) -> list[Workload]:
    """Ranked workloads first. Newer ones follow: funded first, by their account's rank, then by age."""
    ranks = {entry["id"]: place for place, entry in enumerate(ordering["workloads"])}
    account_ranks: dict[str, int] = {}
    for place, account in enumerate(ordering["accounts"]):
        account_ranks[account["path"]] = place
        # A backend may know only the parent's name, as Slurm does.
        account_ranks.setdefault("/".join(account["path"].split("/")[-2:]), place)

    def key(workload: Workload) -> tuple[int, bool, int, int]:
        names = (workload.account, f"{workload.account}/{workload.user}")
        account_rank = min(account_ranks.get(name, len(ordering["accounts"])) for name in names)
        return ranks.get(workload.id, len(ranks)), workload.min_runtime == 0, account_rank, workload.submitted

    return sorted(waiting, key=key)


def _place(workload: Workload, free: Mapping[str, int], host_size: int) -> dict[str, int] | None:
    """Best fit, with the largest parts placed first."""
    part = workload.gpus_per_host or host_size
    if not part or workload.gpus > sum(free.values()):
        return None
    whole, rest = divmod(workload.gpus, part)
    eligible = free.keys() if workload.eligible_hosts is None else free.keys() & workload.eligible_hosts
    candidates = sorted(eligible, key=lambda name: (free[name], name))
    hosts: dict[str, int] = {}
    for gpus in [part] * whole + ([rest] if rest or not whole else []):
        host = next((name for name in candidates if name not in hosts and free[name] >= gpus), None)
        if host is None:
            return None
        hosts[host] = gpus
    return hosts
