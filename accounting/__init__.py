"""Runs, the hourly ledger, and owed against delivered."""
