"""Running actions: calls to backends, with their retries and fallbacks."""
