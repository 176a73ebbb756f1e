"""Every write to the record, the ledger and refunds."""
