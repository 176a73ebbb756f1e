from budgets.api.urls import api
from budgets.pages.urls import pages

__all__ = ["api", "pages"]
