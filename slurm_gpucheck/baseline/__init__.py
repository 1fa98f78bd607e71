"""Baselines: the figures that a healthy cluster reaches, by profile and node count."""
