"""The tree as it stands now, for finding accounts and asking who may charge or manage them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from budgets.models import FormerPath, Manager, Node
from budgets.names import tidy_path
from budgets.stamp import remembered


class Account(NamedTuple):
    id: int
    parent_id: int | None
    name: str
    path: str
    kind: str
    username: str
    archived: bool


class Accounts:
    """`accounts[node_id]` is an Account. Nothing but `load` makes a query."""

    def __init__(self) -> None:
        rows = Node.objects.order_by("id").values_list(*Account._fields)
        self._by_id = {row[0]: Account(*row) for row in rows}
        self._by_path = dict(FormerPath.objects.order_by("id").values_list("path", "node_id"))
        self._by_user: dict[str, list[Account]] = defaultdict(list)
        self._by_name: dict[str, list[Account]] = defaultdict(list)
        self._parent_ids = set()
        # A live node's path counts before an archived one's, and that before a former path.
        for account in sorted(self._by_id.values(), key=lambda account: not account.archived):
            self._by_path[account.path] = account.id
            if not account.archived:
                self._parent_ids.add(account.parent_id)
                self._by_name[account.name.casefold()].append(account)
                if account.username:
                    self._by_user[account.username].append(account)
        self._former_names: dict[int, set[str]] = defaultdict(set)
        for path, node_id in self._by_path.items():
            self._former_names[node_id].add(path.rpartition("/")[2].casefold())
        self._managers: dict[int, list[str]] = defaultdict(list)
        for node_id, username in Manager.objects.order_by("username").values_list("node_id", "username"):
            self._managers[node_id].append(username)

    @classmethod
    def load(cls) -> "Accounts":
        """One query, or five after a change to the tree."""
        return remembered("accounts", cls)

    def __getitem__(self, node_id: int) -> Account:
        return self._by_id[node_id]

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._by_id

    def __iter__(self) -> Iterator[Account]:
        return iter(self._by_id.values())

    def find(self, path: str) -> int | None:
        """By its present path or an old one. It may be archived."""
        return self._by_path.get(path) or self._by_path.get(tidy_path(path))

    def upwards(self, node_id: int | None) -> Iterator[Account]:
        """The node, its parent, and so on to the top."""
        while node_id is not None:
            yield (account := self._by_id[node_id])
            node_id = account.parent_id

    def managers_of(self, node_id: int) -> list[str]:
        """Those named on this very node."""
        return self._managers.get(node_id, [])

    def manages(self, username: str, node_id: int | None) -> bool:
        """Are they named on the node or above it?"""
        return any(username in self.managers_of(account.id) for account in self.upwards(node_id))

    def of_user(self, username: str) -> list[int]:
        """The ids of their own nodes, without archived ones."""
        return [account.id for account in self._by_user.get(username, ())]

    def may_charge(self, username: str, node_id: int) -> bool:
        """A person's node is theirs alone. An empty project is open to all; any other, to its managers."""
        account = self._by_id.get(node_id)
        if account is None or account.archived:
            return False
        if account.username:
            return account.username == username
        return node_id not in self._parent_ids or self.manages(username, node_id)

    def resolve(self, name: str, username: str) -> int | None:
        """The node that a backend means by `name`: a path, or the bare name of a Slurm account.

        That is the user's own node under the node so named, else that node itself. None if there is no such
        node, or more than one. Slurm lowers the case of accounts, so a bare name matches in any case.
        """
        exact = self.find(name)
        bare = None if "/" in name else name.strip().casefold()
        beneath: dict[int, list[int]] = defaultdict(list)
        for own in self._by_user.get(username, ()):
            for distance, above in enumerate(self.upwards(own.parent_id)):
                if above.id == exact or bare in self._former_names[above.id]:
                    beneath[distance].append(own.id)
        if beneath:
            nearest = set(beneath[min(beneath)])
            return nearest.pop() if len(nearest) == 1 else None
        if exact is not None or bare is None:
            return exact
        named = [account.id for account in self._by_name.get(bare, ()) if not account.username]
        return named[0] if len(named) == 1 else None
