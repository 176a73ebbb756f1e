"""The terms on which a workload runs: whose account, whether it is funded, whether it could run at all."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property

from budgets.accounts import Accounts
from budgets.models import Cluster
from budgets.timeline import budgets_between
from budgets.tree import Budget
from scheduler.models import Host, Workload
from scheduler.tick.translate import why_it_never_fits


def minimum_runtime(cluster: Cluster, asked: float | None) -> int:
    seconds = cluster.default_min_runtime if asked is None else asked
    return int(-(-min(seconds, cluster.min_runtime_cap) // 1))  # rounded up: half a second is still funded


class Terms:
    def __init__(self, cluster: Cluster, hosts: Mapping[str, Host], now: int) -> None:
        self._cluster = cluster
        self._hosts = hosts
        self._now = now
        self._budgets: list[tuple[int, Budget]] = []
        self._known_from = now
        self._misfits: dict[tuple[object, ...], str | None] = {}

    @cached_property
    def _accounts(self) -> Accounts:
        return Accounts.load()

    def account_of(self, workload: Workload) -> int | None:
        """A backend that names no user vouches for the account itself."""
        account = self._accounts.resolve(workload.account_path, workload.user)
        if account is None or (workload.user and not self._accounts.may_charge(workload.user, account)):
            return None
        return account

    def is_funded(self, workload: Workload, moment: int) -> bool:
        if not workload.min_runtime or workload.account_id is None:
            return False
        node = self._budget_at(moment).get(workload.account_id)
        return node is not None and node.cluster_share > 0

    def misfit(self, workload: Workload) -> str | None:
        """Why it could never run on the cluster's hosts, if so."""
        eligible = None if workload.eligible_hosts is None else tuple(workload.eligible_hosts)
        shape = (workload.gpus, workload.min_gpus, workload.gpus_per_host, eligible)
        if shape not in self._misfits:
            self._misfits[shape] = why_it_never_fits(workload, self._hosts.values())
        return self._misfits[shape]

    def demand_of(self, workload: Workload, moment: int) -> tuple[int, int] | None:
        """The account and GPUs that it asks for while it is queued or running; None if that is no demand."""
        if not workload.gpus:
            return None
        if workload.parts:
            part = workload.parts[0]
            return (part["account"], workload.gpus) if part["funded"] else None
        if not self.is_funded(workload, moment) or self.misfit(workload):
            return None
        assert workload.account_id is not None
        return workload.account_id, workload.gpus

    def note_on(self, workload: Workload) -> str | None:
        """What its backend should hear, though it was taken in."""
        if not workload.parts and (misfit := self.misfit(workload)):
            return f"gpus: {misfit}"
        if workload.account_id is not None or not workload.account_path or not workload.min_runtime:
            return None
        if self._accounts.resolve(workload.account_path, workload.user) is None:
            return f"account: {workload.account_path} is not in the budget, so it runs unallocated."
        return f"user: {workload.user} may not charge {workload.account_path}, so it runs unallocated."

    def _budget_at(self, moment: int) -> Budget:
        moment = min(moment, self._now)
        if not self._budgets or moment < self._known_from:
            # Twice as far back as asked, so that a report of ever older runs takes only a few loads.
            self._known_from = max(0, moment - (self._now - moment))
            self._budgets = budgets_between(self._cluster, self._known_from, self._now + 1)
        index = bisect_right(self._budgets, moment, key=lambda entry: entry[0])
        return self._budgets[max(0, index - 1)][1]
