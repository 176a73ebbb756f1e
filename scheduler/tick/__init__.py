"""The tick: read the cluster, plan, and commit the plan as decisions."""
