"""Builds a Budget from nodes, shares, caps and running loans. No Django."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from budgets.tree import WHOLE, Budget, BudgetNode, LoanEffect, resolve_blanks

NOTHING = Fraction(0)


class Place(NamedTuple):
    """Where a node stands in the tree, and as what."""

    parent_id: int | None
    name: str
    kind: str
    archived: bool


class LoanTerms(NamedTuple):
    lender_id: int | None
    borrower_id: int
    share: Fraction
    starts: int
    ends: int


def transfer(
    shares: Mapping[int, Fraction], lender_id: int | None, borrower_id: int, wanted: Fraction
) -> dict[int, Fraction]:
    """What each sibling gains or loses when the borrower gets `wanted`, or as much of it as there is.

    With no lender it comes from the unassigned rest, and then from the other siblings in proportion.
    """
    if lender_id is not None:
        given = min(wanted, shares.get(lender_id, NOTHING))
        return {lender_id: -given, borrower_id: given}
    given = min(wanted, WHOLE - shares[borrower_id])
    others = {node_id: share for node_id, share in shares.items() if share and node_id != borrower_id}
    held = sum(others.values(), NOTHING)
    lacking = given - (WHOLE - shares[borrower_id] - held)
    taken = {node_id: -lacking * share / held for node_id, share in others.items()} if lacking > 0 else {}
    return {**taken, borrower_id: given}


def assemble(
    places: Mapping[int, Place],
    shares: Mapping[int, Fraction | None],
    caps: Mapping[int, int],
    loans: Iterable[LoanTerms],
) -> Budget:
    families: dict[int | None, list[int]] = defaultdict(list)
    for node_id, place in places.items():
        families[place.parent_id].append(node_id)
    family_loans = defaultdict(list)
    for loan in loans:
        family_loans[places[loan.borrower_id].parent_id].append(loan)

    nodes: list[BudgetNode] = []
    parents = [BudgetNode(0, None, "", "", WHOLE, Fraction(1))]  # stands for the cluster
    while parents:
        parent = parents.pop()
        parent_id = parent.id or None
        written = {node_id: shares.get(node_id, NOTHING) for node_id in families[parent_id]}
        own = resolve_blanks(written)
        lent, moved = _lend(own, family_loans[parent_id])
        each_percent = parent.cluster_share / 100
        for node_id, share in lent.items():
            place = places[node_id]
            # What the ancestors' loans and its own do to it adds up to the whole difference, exactly.
            effects = [LoanEffect(e.since, e.cluster_share * own[node_id] / 100) for e in parent.loans]
            effects += [LoanEffect(since, each_percent * part) for since, part in moved.get(node_id, ())]
            node = BudgetNode(
                id=node_id,
                parent_id=parent_id,
                path=f"{parent.path}/{place.name}" if parent_id else place.name,
                kind=place.kind,
                share=share,
                cluster_share=each_percent * share,
                max_gpus=caps.get(node_id),
                loans=tuple(effect for effect in effects if effect.cluster_share) if effects else (),
                borrowed=share - own[node_id] if node_id in moved else NOTHING,
                blank=written[node_id] is None,
                archived=place.archived and not share,
            )
            nodes.append(node)
            if node_id in families:
                parents.append(node)
    return Budget(nodes)


def _lend(
    own: Mapping[int, Fraction], loans: Sequence[LoanTerms]
) -> tuple[dict[int, Fraction], dict[int, list[tuple[int, Fraction]]]]:
    """The siblings' shares after their loans, and for each sibling what moved since when."""
    shares = dict(own)
    moved = defaultdict(list)
    for loan in loans:
        for node_id, part in transfer(shares, loan.lender_id, loan.borrower_id, loan.share).items():
            if part:
                shares[node_id] += part
                moved[node_id].append((loan.starts, part))
    return shares, moved
