from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView

from accounting import urls as accounting
from budgets import urls as budgets
from fairhours import pages
from imports import urls as imports
from notifications import urls as notifications
from scheduler import urls as scheduler


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    from django.db import connection

    try:
        connection.ensure_connection()
    except DatabaseError:
        return JsonResponse({"status": "the database does not answer"}, status=503)
    return JsonResponse({"status": "ok"})


api = [
    path("schema/", SpectacularAPIView.as_view(), name="schema"),
    *budgets.api,
    *accounting.api,
    *scheduler.api,
    *imports.api,
    *notifications.api,
]

urlpatterns = [
    path("healthz", healthz),
    path("api/v1/", include((api, "api"))),
    *pages.pages,
    *budgets.pages,
    *accounting.pages,
    *scheduler.pages,
    *imports.pages,
    *notifications.pages,
]
