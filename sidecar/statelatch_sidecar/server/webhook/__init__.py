"""Telling people of alerts, reviews and holds, through a signed webhook."""
