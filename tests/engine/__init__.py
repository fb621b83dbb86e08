"""Scenarios on the bare engine, and a seeded simulation that checks the design's promises."""
