"""The fast checks of what only AMD's GPUs have. Every module here is loaded."""
