from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from budgets import history
from budgets.descriptions import Describer, Line, steps_of
from budgets.models import Change, Node
from budgets.pages.scope import Scope, node_in_query, posted, reason_field
from budgets.rights import Rights, require_admin
from common import clock
from common.forms import refusals_on
from common.paging import page_of
from common.tables.downloads import csv_download
from common.views import person

CHANGES_A_PAGE = 25
LINES_SHOWN = 6
LINES_SHOWN_BEFORE_UNDO = 200


class UndoForm(forms.Form):
    reason = reason_field()


def subtree_history(request: HttpRequest, cluster: str) -> HttpResponse:
    scope = Scope(request, cluster, node_in_query(request))
    changes = history.history_of(scope.cluster, Node.objects.get(pk=scope.node_id) if scope.node_id else None)
    if "csv" in request.GET:
        return _as_csv(f"{scope.path}-history", changes)
    page = page_of(request, changes, CHANGES_A_PAGE)
    return scope.render("history", page=page, entries=_entries(page, scope.rights, LINES_SHOWN))


def access_history(request: HttpRequest) -> HttpResponse:
    require_admin(person(request))
    if "csv" in request.GET:
        return _as_csv("users-and-tokens-history", history.history_of_access())
    page = page_of(request, history.history_of_access(), CHANGES_A_PAGE)
    entries = _entries(page, Rights(person(request)), LINES_SHOWN)
    return render(request, "budgets/history.html", {"page": page, "entries": entries})


def undo(request: HttpRequest, cluster: str, change: int) -> HttpResponse:
    scope = Scope(request, cluster, node_in_query(request))
    found = get_object_or_404(history.history_of(scope.cluster), pk=change)
    scope.rights.require(found.node_id)
    back = reverse("history", args=[cluster], query={"node": scope.node_id} if scope.node_id else None)
    form = UndoForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            return scope.done(f"{history.undo(found, actor=scope.user, **form.cleaned_data).summary}.", back)
    [entry] = _entries([found], scope.rights, LINES_SHOWN_BEFORE_UNDO)
    return scope.render("undo", form=form, entry=entry, back=back)


def _entries(changes: Iterable[Change], rights: Rights, most: int) -> list[dict[str, Any]]:
    describer = Describer()
    return [
        {
            "change": change,
            "lines": list(islice(describer.lines(change), most)),
            "more": max(0, len(steps_of(change)) - most),
            "may_undo": history.may_undo(change, rights),
        }
        for change in changes
    ]


def _as_csv(name: str, changes: QuerySet[Change]) -> HttpResponse:
    describer = Describer()

    def rows() -> Iterator[list[Any]]:
        for change in changes.iterator():
            who = [
                change.pk,
                clock.to_rfc3339(change.at),
                str(change.actor or ""),
                change.summary,
                change.reason,
            ]
            for line in list(describer.lines(change)) or [Line("", "", "", "")]:
                yield [*who, *line]

    return csv_download(
        name, ["change", "at", "by", "summary", "reason", "path", "what", "before", "after"], rows()
    )
