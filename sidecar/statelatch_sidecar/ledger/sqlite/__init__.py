"""The default store: one file, one sidecar, one chain."""
