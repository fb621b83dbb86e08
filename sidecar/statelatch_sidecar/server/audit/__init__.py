"""`AuditService`: the RPCs that read the ledger."""
