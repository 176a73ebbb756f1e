"""From what an address or a body names to the thing itself."""

from django.http import Http404

from budgets.accounts import Accounts
from budgets.models import Cluster
from common.errors import Refused


def cluster_named(name: str) -> Cluster:
    if cluster := Cluster.objects.filter(name=name).first():
        return cluster
    raise Http404(f"There is no cluster called {name}.")


def node_with_path(path: str, field: str, accounts: Accounts | None = None) -> int:
    node_id = (accounts or Accounts.load()).find(path)
    if node_id is None:
        raise Refused(f"There is no node at {path[:200]!r}.", field=field)
    return node_id


def parent_with_path(path: str | None, field: str = "parent") -> int | None:
    """No path stands for the top of the tree."""
    return node_with_path(path, field) if path else None
