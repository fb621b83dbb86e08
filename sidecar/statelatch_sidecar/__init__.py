"""The sidecar. Only its gRPC contract, policy file and command are public, not these modules."""
