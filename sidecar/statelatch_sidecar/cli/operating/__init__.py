"""Commands that run a sidecar, and look after its policy, tokens and ledger."""
