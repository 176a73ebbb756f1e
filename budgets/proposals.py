"""Shares that someone is about to set, and what they would do. Nothing here writes."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from budgets.models import Cluster
from budgets.models.shares import share_from_text, share_to_text
from budgets.services.checks import check_shares
from budgets.timeline import Shares, timeline_of
from budgets.tree import BudgetNode
from budgets.words import weekly
from common import clock
from common.errors import Refused

_EXACT_SHARE = re.compile(r"([0-9]{1,60}(/[1-9][0-9]{0,59})?)?")


@dataclass(frozen=True)
class Effect:
    """What a proposal does to one node. `before` and `after` are GPU-seconds a week."""

    node: BudgetNode  # as it would be
    was: BudgetNode
    before: float
    after: float

    @property
    def gain(self) -> float:
        return self.after - self.before


def effects_of(cluster: Cluster, shares: Shares, at: int | None = None) -> list[Effect]:
    """Everyone who gains or loses, in the order of the tree. Refuses shares that could not be saved."""
    now = clock.now()
    since = now if at is None else at
    timeline = timeline_of(cluster)
    draft = timeline.with_shares(since, shares)
    check_shares(cluster, draft, now)
    present = timeline.at(since)
    return [
        Effect(node, was, weekly(cluster, was.cluster_share), weekly(cluster, node.cluster_share))
        for node in draft.at(since)
        if (was := present[node.id]).cluster_share != node.cluster_share or was.share != node.share
    ]


def version_of(nodes: Iterable[BudgetNode]) -> str:
    """Changes when these nodes' shares or caps do, so that an edit elsewhere in the tree is no conflict."""
    facts = [
        (node.id, node.parent_id, "" if node.blank else str(node.own_share), node.max_gpus)
        for node in nodes
        if not node.archived
    ]
    return fingerprint(facts)


def fingerprint(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def write_proposal(shares: Shares) -> str:
    """As one form field: `{"7": "100/3", "8": ""}`, by node id, with "" for a blank share."""
    return json.dumps({node_id: share_to_text(share) for node_id, share in shares.items()})


def read_proposal(cluster: Cluster, text: str) -> dict[int, Fraction | None]:
    unreadable = Refused("The proposed shares can't be read.", field="shares")
    try:
        written = {int(node_id): share for node_id, share in json.loads(text).items()}
    except (ValueError, AttributeError, RecursionError):
        raise unreadable from None
    budget = timeline_of(cluster).at(clock.now())
    for node_id, share in written.items():
        if node_id not in budget or not isinstance(share, str) or not _EXACT_SHARE.fullmatch(share):
            raise unreadable
    shares = {node_id: share_from_text(share) for node_id, share in written.items()}
    if any(share and share > 100 for share in shares.values()):
        raise Refused("A share can't be more than 100%.", field="shares")
    return shares
