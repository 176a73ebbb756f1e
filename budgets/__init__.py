"""Clusters, the budget tree, shares, roles and history."""
