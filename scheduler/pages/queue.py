"""The live queue of one cluster."""

from django.db.models import Count, Min, Q, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from accounting.models import FOREVER, Run
from budgets.lookups import cluster_named
from common.paging import page_of
from scheduler.models import LIVE_STATES, WorkloadState
from scheduler.pages.lines import Board
from scheduler.pages.tables import decisions_csv, workloads_csv
from scheduler.services.lifecycle import HOLDING


@require_safe
def queue(request: HttpRequest, cluster: str) -> HttpResponse:
    board = Board(cluster_named(cluster))
    if request.GET.get("csv") == "decisions":
        return decisions_csv(f"{cluster}-decisions", board.decisions())
    search = request.GET.get("q", "").strip()
    show = request.GET.get("show", "")
    decisions = board.decisions()
    if show == "running":
        ids = list(board.workloads(HOLDING, search).order_by("-gpus", "id").values_list("id", flat=True))
    else:
        ids = board.waiting_in_order(search)
    if "csv" in request.GET:
        return workloads_csv(f"{cluster}-queue", board.lines(ids))

    queued, holding = Q(state=WorkloadState.QUEUED), Q(state__in=HOLDING)
    totals = board.workloads(LIVE_STATES).aggregate(
        queued=Count("id", filter=queued),
        queued_gpus=Sum("gpus", filter=queued, default=0),
        oldest=Min("queued_at", filter=queued),
        running=Count("id", filter=holding),
    )
    open_runs = Run.objects.filter(cluster=board.cluster, until=FOREVER, source="")
    page = page_of(request, decisions if show == "decisions" else ids)
    context = {
        "board": board,
        "cluster": board.cluster,
        "data_as_of": board.status.ticked_at,
        "totals": totals,
        "held_gpus": open_runs.aggregate(gpus=Sum("gpus", default=0))["gpus"],
        "longest_wait": None if totals["oldest"] is None else board.now - totals["oldest"],
        "show": show if show in ("running", "decisions") else "",
        "search": search,
        "page": page,
        "decision_count": len(decisions),
        "lines": [] if show == "decisions" else board.lines(page),
    }
    return render(request, "scheduler/queue.html", context)
