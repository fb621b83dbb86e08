"""A fleet under load while its parts fail. `make bench-faults` runs it."""
