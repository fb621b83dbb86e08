"""Messages that the policy loader needs. `make generate` writes their classes."""
