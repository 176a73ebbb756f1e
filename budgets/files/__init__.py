"""Budgets as CSV, TSV and Excel files. No Django."""

from budgets.files.reading import BudgetFile, read_budget

__all__ = ["BudgetFile", "read_budget"]
