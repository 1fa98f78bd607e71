"""The fast checks of what only NVIDIA's GPUs have. Every module here is loaded."""
