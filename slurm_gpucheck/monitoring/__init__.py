"""Telling operators what the sweeper does: Prometheus metrics and notifications."""
