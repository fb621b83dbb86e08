"""Load, decide, commit, reply."""
