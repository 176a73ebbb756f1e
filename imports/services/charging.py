"""Whom imported work is charged to, by the rules that hold for work that an agent reports."""

from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from budgets.accounts import Accounts
from budgets.models import Cluster
from budgets.timeline import budgets_between
from imports.readers.history import History, Stint


class Terms(NamedTuple):
    node_id: int | None
    user: str
    funded: bool
    protection: int  # seconds


class Charging:
    def __init__(self, cluster: Cluster, history: History) -> None:
        self.accounts = Accounts.load()
        self.default, self.cap = cluster.default_min_runtime, cluster.min_runtime_cap
        eras = budgets_between(cluster, history.first or 0, history.last + 1)
        self.changes = [since for since, _ in eras[1:]]
        self.funded = [{node.id for node in budget if node.cluster_share} for _, budget in eras]
        self.account = lru_cache(100_000)(self._account)

    def _account(self, name: str, user: str) -> tuple[int | None, str]:
        """The node, and the user's name. Where no user is named, the work is that of the node's person."""
        node_id = self.accounts.resolve(name, user)
        if node_id is None:
            return None, user
        if not user:
            return node_id, self.accounts[node_id].username
        return node_id if self.accounts.may_charge(user, node_id) else None, user

    def terms(self, stint: Stint) -> Terms:
        node_id, user = self.account(stint.account, stint.user)
        protection = min(self.default if stint.min_runtime is None else stint.min_runtime, self.cap)
        has_share = node_id in self.funded[bisect_right(self.changes, stint.started or stint.joined)]
        return Terms(node_id, user, has_share and protection > 0, protection)
