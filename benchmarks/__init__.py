"""The programs that give the figures in docs/reference/measurements.md."""
