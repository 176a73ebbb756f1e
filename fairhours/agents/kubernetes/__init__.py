"""The Kubernetes agent. Pods wait behind a scheduling gate, and are stopped by eviction."""
