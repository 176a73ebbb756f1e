"""Every write to a cluster's live state. Each goes through `change.changing`."""
