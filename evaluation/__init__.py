"""`make eval`: a small model serves scripted customers, with and without the sidecar."""
