"""The pages of budgets, each with its forms."""
