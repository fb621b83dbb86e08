"""YAML and .proto in, a checked Policy out."""
