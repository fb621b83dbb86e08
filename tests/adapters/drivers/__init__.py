"""A driver for each framework, so that one suite serves them all."""
