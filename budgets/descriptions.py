"""What a change in the history altered, one line for each fact."""

from collections.abc import Iterator
from typing import NamedTuple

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
        for step in steps_of(change):
            what = step["what"]
            if step["cluster"] and step["cluster"] != change.cluster_id and len(self.clusters) > 1:
                what += f" on {self.clusters[step['cluster']]}"
            before, after = (
                self._words(step["what"], step["before"]),
                self._words(step["what"], step["after"]),
            )
            yield Line(self.accounts[step["node"]].path, what, before, after)

    def _words(self, what: str, value: object) -> str:
        match what, value:
            case "share", str(text):
                return share_words(share_from_text(text))
            case "cap", int(gpus):
                return f"{gpus:,} GPUs"
            case "managers", [_, *_]:
                return ", ".join(value)  # type: ignore[arg-type]
            case "place", list(facts) if not (place := Place(*facts)).archived:
                above = f"{self.accounts[place.parent_id].path}/" if place.parent_id else ""
                return f"{place.kind} {above}{place.name}"
        return "none"


def steps_of(change: Change) -> list[Step]:
    return change.details.get("steps", [])
