"""Every write to clusters, the tree, shares, loans, requests, users and tokens."""
