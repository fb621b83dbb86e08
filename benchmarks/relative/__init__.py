"""`make bench-relative`: this checkout's costs as ratios, to another checkout's or to its own."""
