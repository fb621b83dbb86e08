"""Scenarios: what an author expects of a policy, run on the engine with no server."""
