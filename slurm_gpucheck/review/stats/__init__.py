"""Availability, MTBF, MTTR and lost GPU-hours, from the history's events."""
