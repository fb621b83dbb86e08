"""`make bench`: the sidecar against a bare server, against itself under load, and against peers."""
