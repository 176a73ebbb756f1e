from django.urls import URLPattern

from budgets.api.urls import api

pages: list[URLPattern] = []

__all__ = ["api", "pages"]
