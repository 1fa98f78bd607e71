"""Marks CuPy as installed. The product uses only its bindings, which cupy_backends simulates."""
