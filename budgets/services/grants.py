"""Granting a request for more time: for good as new shares, or for a period as loans."""

from collections.abc import Iterator
from fractions import Fraction

from django.contrib.auth.models import User
from django.db import transaction

from budgets.models import Loan, TimeRequest
from budgets.services.edit import Edit
from budgets.services.requests import close, level_of, reread_as_decider, tell_asker, terms
from budgets.services.shares import raise_share
from budgets.tree import WHOLE, Budget, BudgetNode
from budgets.words import weekly, weekly_words
from common import clock
from common.errors import Conflict, Refused


@transaction.atomic
def grant(
    request: TimeRequest,
    amount: int,
    *,
    until: int | None,
    answer: str,
    actor: User,
    lender_id: int | None = None,
    revision: int | None = None,
) -> None:
    """`amount` is GPU-seconds a week. It comes from the lender, a sibling at the level that decides.

    With no lender it comes from the unassigned rest there, and then from all the siblings in proportion.
    """
    edit = Edit(actor)
    reread_as_decider(request, edit.rights, revision)
    edit.require_live(request.node_id)
    cluster = request.cluster
    budget = edit.timeline(cluster.pk).at(edit.now)
    level = budget[level_of(request, edit.accounts).id]
    _check_terms(request, amount, until, edit.now)
    extra = Fraction(amount, cluster.gpus * clock.WEEK)
    if extra > (most := most_to_give(budget, level, lender_id)):
        giver = edit.path(lender_id) if lender_id else f"The rest of {edit.path(level.parent_id)}"
        raise Refused(f"{giver} has only {weekly_words(weekly(cluster, most))} to give.", field="gpu_hours")

    request.granted, request.granted_until = amount, until
    close(request, TimeRequest.State.GRANTED, answer, actor)
    for node, by in _rises(budget, level, request.node_id, extra):
        giver_id = lender_id if node is level else None
        if until is None:
            raise_share(edit, cluster.pk, budget.live_children(node.parent_id), node.id, by, giver_id)
            continue
        Loan.objects.create(
            cluster=cluster,
            lender_id=giver_id,
            borrower_id=node.id,
            percent=str(by.limit_denominator(10**6)),
            starts=edit.now,
            ends=until,
            author=actor,
            reason=request.reason,
            request=request,
        )
        edit.touch(cluster.pk, edit.now)
    given = f"{terms(amount, until)} for {request.node.path}"
    edit.commit(
        "request.grant",
        f"Granted {request.asker} {given}",
        answer or request.reason,
        cluster=cluster,
        node=level.parent_id,
        touched=filter(None, [request.node_id, lender_id]),
        request=request.pk,
    )
    part = "part of your request" if amount < request.amount else "your request"
    tell_asker(request, f"{actor} granted {part}: {given} on {cluster}.")


def most_to_give(budget: Budget, level: BudgetNode, lender_id: int | None) -> Fraction:
    """As a part of the cluster."""
    if lender_id is None:
        return _parent_holds(budget, level) * (WHOLE - level.own_share) / 100
    lender = budget[lender_id]
    if lender.parent_id != level.parent_id or lender is level:
        raise Refused(f"The time can come only from a sibling of {level.path}.", field="lender")
    return min(lender.own_cluster_share, _parent_holds(budget, level) * lender.share / 100)


def _parent_holds(budget: Budget, node: BudgetNode) -> Fraction:
    return budget[node.parent_id].own_cluster_share if node.parent_id else Fraction(1)


def _rises(
    budget: Budget, level: BudgetNode, node_id: int, extra: Fraction
) -> Iterator[tuple[BudgetNode, Fraction]]:
    """By how much each share on the way down must rise, so that all the extra time reaches the asker."""
    yield level, extra / _parent_holds(budget, level) * 100
    for node in budget.lineage(node_id)[level.depth :]:
        share = (node.own_cluster_share + extra) / (_parent_holds(budget, node) + extra) * 100
        if share > node.own_share:
            yield node, share - node.own_share


def _check_terms(request: TimeRequest, amount: int, until: int | None, now: int) -> None:
    if not request.cluster.gpus:
        raise Conflict(f"{request.cluster} has no healthy GPUs, so hours can't be turned into a share.")
    if not 0 < amount <= request.amount:
        raise Refused(
            f"Grant more than nothing, and {weekly_words(request.amount)} at most.", field="gpu_hours"
        )
    if until is not None and until <= now:
        raise Refused("Give a time in the future, or none to grant it for good.", field="until")
