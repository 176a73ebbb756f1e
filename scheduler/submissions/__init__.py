"""Workloads that people submit over REST: taking them in, cancelling them and keeping their logs."""
