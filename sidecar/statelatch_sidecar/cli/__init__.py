"""The `statelatch` command."""
