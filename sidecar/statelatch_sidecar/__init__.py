"""The Statelatch sidecar. Its public surface is the gRPC contract, the policy file and the command."""
