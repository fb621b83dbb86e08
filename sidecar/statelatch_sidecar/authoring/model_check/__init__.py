"""Checking a policy's properties over every path, whatever the model proposes."""
