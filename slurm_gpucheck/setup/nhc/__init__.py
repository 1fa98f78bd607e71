"""Turning an nhc.conf into our config. Nothing in the file is ever run."""
