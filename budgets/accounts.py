"""The tree as it stands now, for finding accounts and asking who may charge or manage them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from budgets.models import FormerPath, Manager, Node
from budgets.names import tidy_path
from budgets.stamp import remembered

SLURM_ROOT = "root"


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

    @cached_property
    def slurm_names(self) -> dict[int | None, str]:
        """The Slurm account of each live program and project, and under None that of the top level.

        Slurm's accounts share one set of names, in lower case. Namesakes are told apart by their paths.
        """
        accounts = [account for account in self if not account.archived and not account.username]
        uses = Counter([SLURM_ROOT, *(account.name.lower() for account in accounts)])
        names: dict[int | None, str] = {None: SLURM_ROOT}
        top = {SLURM_ROOT}
        for account in accounts:
            name = account.name
            if uses[name.lower()] > 1 and (account.parent_id or name.lower() in top):
                name = account.path.replace("/", "-")
                while uses[name.lower()]:
                    name += "-"
                uses[name.lower()] += 1
            if account.parent_id is None:
                top.add(name.lower())
            names[account.id] = name
        return names

    @cached_property
    def _by_slurm_name(self) -> dict[str, int | None]:
        return {name.casefold(): node_id for node_id, name in self.slurm_names.items()}

    def resolve(self, name: str, username: str) -> int | None:
        """The node that a backend means by `name`: a path, or the bare name of a Slurm account.

        That is the user's own node under the node so named, else that node itself. None if there is no such
        node, or more than one. Slurm lowers the case of accounts, so a bare name matches in any case.
        Of namesakes, the one that has the name in `slurm_names` counts first.
        """
        exact = self.find(name)
        bare = None if "/" in name else name.strip().casefold()
        exported = self._by_slurm_name.get(bare or "")
        nearest = self._nearest_own(username, lambda above: above == exported) or self._nearest_own(
            username, lambda above: above == exact or bare in self._former_names[above]
        )
        if not nearest and bare == SLURM_ROOT:
            nearest = {own.id for own in self._by_user.get(username, ()) if own.parent_id is None}
        if nearest:
            return nearest.pop() if len(nearest) == 1 else None
        if exact is not None or bare is None:
            return exact
        named = [account.id for account in self._by_name.get(bare, ()) if not account.username]
        return named[0] if len(named) == 1 else exported

    def _nearest_own(self, username: str, is_meant: Callable[[int], bool]) -> set[int]:
        """The user's nodes that lie least far beneath a node whose id `is_meant`."""
        beneath: dict[int, set[int]] = defaultdict(set)
        for own in self._by_user.get(username, ()):
            for distance, above in enumerate(self.upwards(own.parent_id)):
                if is_meant(above.id):
                    beneath[distance].add(own.id)
        return beneath[min(beneath)] if beneath else set()
