"""The web console: server-rendered pages over the gRPC API, called with each person's token."""
