from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from budgets.models import Cluster
from common import clock
from common.forms import refusals_on
from common.tables.downloads import download
from imports.exports.files import export
from imports.forms import ExportForm


@require_safe
def export_page(request: HttpRequest, cluster: str) -> HttpResponse:
    """The form; or, once `?file=` names an export, that file."""
    found = get_object_or_404(Cluster, name=cluster)
    name = request.GET.get("file")
    form = ExportForm(request.GET if name else None, initial=initial_period(request, found))
    if name and form.is_valid():
        with refusals_on(form):
            content = export(found, name, **form.cleaned_data)
            return download(content, *f"{found.name}-{name}".rsplit(".", 1))
    return render(request, "imports/export.html", {"cluster": found, "form": form})


def initial_period(request: HttpRequest, cluster: Cluster) -> dict[str, int]:
    """As a link gives it in `?from=&to=`, or else the lookback window."""
    period = {"start": clock.now() - cluster.window_seconds, "end": clock.now()}
    for field, name in (("start", "from"), ("end", "to")):
        try:
            period[field] = min(max(clock.from_rfc3339(request.GET.get(name, "")), 0), clock.now())
        except (ValueError, OverflowError):
            continue
    period["end"] += -period["end"] % clock.MINUTE  # the form has no seconds
    return period
