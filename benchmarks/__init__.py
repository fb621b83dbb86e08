"""The programs that give the figures in docs/measurements.md."""
