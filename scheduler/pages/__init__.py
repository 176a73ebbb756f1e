"""Pages about the queue, hosts and workloads, and the REST routes that only they call for."""
