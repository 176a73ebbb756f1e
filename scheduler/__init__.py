"""Hosts, workloads, reports, the tick and its decisions."""
