"""Checking a ledger: its chains, its state and its decisions."""
