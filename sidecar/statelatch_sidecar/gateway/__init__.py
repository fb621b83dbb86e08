"""An MCP proxy that proposes each call before it forwards it. It is a client of the gRPC API."""
