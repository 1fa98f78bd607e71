"""Putting an installation in place, and finding out whether it will work."""
