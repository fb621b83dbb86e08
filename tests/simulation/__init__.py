"""The real runtime and store under faults, replayed exactly from a seed."""
