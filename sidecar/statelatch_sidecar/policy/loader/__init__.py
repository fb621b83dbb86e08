"""Checking and compiling a policy. `policy` loads the whole, and each other module a section."""

from statelatch_sidecar.policy.loader.policy import load_policy, load_stored_policy

__all__ = ["load_policy", "load_stored_policy"]
