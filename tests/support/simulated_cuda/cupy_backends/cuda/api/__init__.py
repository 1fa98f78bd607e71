from cupy_backends.cuda.api.simulated_runtime import runtime

__all__ = ["runtime"]
