"""What gRPC needs around the services: sockets, TLS, admission, statuses and health."""
