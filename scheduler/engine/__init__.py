"""Cluster state in, plan out. No Django, clock, I/O or unseeded randomness."""
