"""Usage, allocations and refunds in the browser."""
