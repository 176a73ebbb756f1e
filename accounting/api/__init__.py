"""Usage, allocations and refunds over REST."""
