"""Spans, metrics and logs. OpenTelemetry is imported only for a signal that is on."""
