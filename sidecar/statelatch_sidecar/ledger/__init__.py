"""The hash chain, and the stores that keep it."""
