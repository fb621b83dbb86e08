"""An MCP proxy that proposes each call before it forwards it. It is a client of the gRPC API.

`app` builds it. A host's request arrives at `server`, which finds its session (`callers`,
`sessions`) and gives it a `gate`. A tool call then goes through `calls`, and a request about
resources or prompts through `forwarding`. Both end at an `upstream`, the connection to one server,
whose `relay` carries that server's questions back through the gate to the host.

A *legacy* host or server speaks a protocol version up to 2025-11-25, which has a handshake and lets
either side send requests. A *modern* one speaks 2026-07-28, which has neither.
"""
