"""Who a caller is, and which roles they have."""
