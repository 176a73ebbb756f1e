"""What a change in the history altered, one line for each fact."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from budgets.accounts import Accounts
from budgets.assembly import Place
from budgets.models import Change, Cluster
from budgets.models.shares import share_from_text
from budgets.services.edit import Step
from budgets.words import share_words


class Line(NamedTuple):
    path: str  # the node's present one
    what: str
    before: str
    after: str


class Describer:
    def __init__(self) -> None:
        self.accounts = Accounts.load()
        self.clusters = dict(Cluster.objects.values_list("id", "name"))

    def lines(self, change: Change) -> Iterator[Line]:
        for step in sorted(steps_of(change), key=lambda step: step["node"]):
            path, what = self.accounts[step["node"]].path, step["what"]
            if what == "place":
                yield Line(path, *self._placing(Place(*step["before"]), Place(*step["after"])))
                continue
            before, after = _words(what, step["before"]), _words(what, step["after"])
            if step["cluster"] and step["cluster"] != change.cluster_id and len(self.clusters) > 1:
                what += f" on {self.clusters[step['cluster']]}"
            yield Line(path, what, before, after)

    def _placing(self, before: Place, after: Place) -> tuple[str, str, str]:
        if before.archived != after.archived:
            return "archived" if after.archived else "added", "", after.kind
        if before.parent_id != after.parent_id:
            return "parent", self._path(before.parent_id), self._path(after.parent_id)
        if before.name != after.name:
            return "name", before.name, after.name
        return "kind", before.kind, after.kind

    def _path(self, node_id: int | None) -> str:
        return self.accounts[node_id].path if node_id else "the top level"


def steps_of(change: Change) -> list[Step]:
    return change.details.get("steps", [])


def _words(what: str, value: Any) -> str:
    if what == "share":
        return share_words(share_from_text(value))
    if what == "cap":
        return "none" if value is None else f"{value:,} GPUs"
    return ", ".join(value) or "none"
