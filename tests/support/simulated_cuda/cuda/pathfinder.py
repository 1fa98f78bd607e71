import os
from types import SimpleNamespace


def load_nvidia_dynamic_lib(name):
    return SimpleNamespace(abs_path=os.environ["SIMULATED_CUDA"])
