"""A policy's files as YAML: their grammar, their imports, and the place of each value."""
