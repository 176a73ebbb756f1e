"""Lending part of a share to a sibling. A loan ends by its date alone: no task has to run for that."""

from fractions import Fraction

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.urls import reverse

from budgets.accounts import Accounts
from budgets.history import checked_reason
from budgets.models import Change, Cluster, Loan
from budgets.rights import Rights, nearest_managers
from budgets.services.edit import Edit
from budgets.services.requests import is_own, level_of
from budgets.words import share_words, zoned
from common import clock, formatting
from common.errors import Conflict, Forbidden, Refused
from notifications.kinds import Kind
from notifications.services import notify

LONGEST_WARNING = clock.DAY


@transaction.atomic
def lend(
    cluster: Cluster,
    lender_id: int,
    borrower_id: int,
    share: Fraction,
    *,
    ends: int,
    actor: User | None,
    reason: str,
    starts: int | None = None,
) -> Loan:
    """`share` is percent of their parent. If the lender's share falls below it, the loan shrinks too."""
    edit = Edit(actor)
    lender, borrower = edit.accounts[lender_id], edit.accounts[borrower_id]
    if not edit.rights.speaks_for(lender_id):
        raise Forbidden(f"Only an admin, or whoever holds or manages {lender.path}, can lend its share.")
    edit.require_live(borrower_id)
    if lender_id == borrower_id or lender.parent_id != borrower.parent_id:
        raise Refused(f"{lender.path} can lend only to one of its siblings.", field="borrower")
    if share <= 0:
        raise Refused("Lend more than nothing.", field="share")
    starts = max(edit.now, starts or 0)
    if ends <= starts:
        raise Refused("A loan must end in the future, and after it starts.", field="ends")
    timeline = edit.timeline(cluster.pk)
    least = min(timeline.at(moment)[lender_id].share for moment in timeline.moments(starts, ends))
    if share > least:
        raise Refused(f"{lender.path} has only {share_words(least)} to lend for that time.", field="share")
    loan = Loan.objects.create(
        cluster=cluster,
        lender_id=lender_id,
        borrower_id=borrower_id,
        percent=str(share),
        starts=starts,
        ends=ends,
        author=actor,
        reason=checked_reason(reason),
    )
    edit.touch(cluster.pk, starts)
    period = f"from {zoned(starts)} " * (starts > edit.now) + f"until {zoned(ends)}"
    summary = f"Lent {share_words(share)} from {lender.path} to {borrower.name} {period}"
    edit.commit(
        "loan.make", summary, reason, cluster=cluster, node=lender_id, touched=[borrower_id], loan=loan.pk
    )
    return loan


def may_end(loan: Loan, rights: Rights) -> bool:
    """The lender may call it in, and the borrower may hand it back. Who pays for a grant has no say."""
    if loan.request:
        deciding = level_of(loan.request, rights.accounts).parent_id
        return is_own(loan.request, rights) or rights.manages(deciding)
    return any(rights.speaks_for(node_id) for node_id in (loan.lender_id, loan.borrower_id) if node_id)


@transaction.atomic
def end_loan(loan: Loan, *, actor: User | None, reason: str = "") -> Change:
    """Now; one that has not started is dropped."""
    edit = Edit(actor)
    if not may_end(loan, edit.rights):
        if loan.request:
            raise Forbidden("Only those who asked for this time, hold it or could grant it can end it.")
        raise Forbidden("Only the lender, the borrower or their managers can end this loan.")
    call_in(edit, Q(pk=loan.pk))
    summary = f"Ended the loan of {share_words(loan.share)} to {edit.path(loan.borrower_id)} early"
    touched = [loan.lender_id] if loan.lender_id else []
    change = edit.commit(
        "loan.end", summary, reason, cluster=loan.cluster, node=loan.borrower_id, touched=touched
    )
    Change.objects.filter(action="loan.make", details__loan=loan.pk).update(undone_by=change)
    return change


def call_in(edit: Edit, which: Q) -> None:
    if not Loan.objects.filter(which, ends__gt=edit.now).exists():
        raise Conflict("This loan has ended already.")
    edit.end_loans(which)


def warn_of_ending_loans() -> None:
    """Tell both sides a day before the end; for a loan of under four days, with a quarter of it to go."""
    now = clock.now()
    ending = Loan.objects.filter(warned=False, ends__gt=now, ends__lte=now + LONGEST_WARNING)
    for loan in ending.select_related("cluster", "author", "request"):
        if loan.ends - now <= (loan.ends - loan.starts) // 4:
            with transaction.atomic():
                claimed = Loan.objects.filter(pk=loan.pk, warned=False).update(warned=True)
                if claimed and (loan.request is None or loan.request.node_id == loan.borrower_id):
                    _warn(loan, now)


def _warn(loan: Loan, now: int) -> None:
    accounts = Accounts.load()
    people: list[User | str] = [loan.author] if loan.author else []
    for node_id in filter(None, (loan.lender_id, loan.borrower_id)):
        people += [accounts[node_id].username] if accounts[node_id].username else nearest_managers(node_id)
    if loan.request:
        people.append(loan.request.asker)
    notify(
        people,
        Kind.LOAN_ENDING,
        f"The loan to {accounts[loan.borrower_id].path} on {loan.cluster} ends in"
        f" {formatting.duration(loan.ends - now)}.",
        body=f"Its {share_words(loan.share)} goes back on {zoned(loan.ends)}. No protection is cut short.",
        url=reverse("budget-plans", args=[loan.cluster.name]),
    )
