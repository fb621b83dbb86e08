"""Durable decisions beside a bare grpc.aio echo server. `make bench` runs it."""
