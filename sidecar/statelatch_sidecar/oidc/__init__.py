"""OpenID Connect, as both the sidecar and the console need it."""
