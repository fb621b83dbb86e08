"""Commands that read the ledger, from a store or through a sidecar."""
