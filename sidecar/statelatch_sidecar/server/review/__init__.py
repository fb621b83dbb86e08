"""`ReviewService`: the RPCs with which people answer reviews and release holds."""
