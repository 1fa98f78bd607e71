"""The software through which programs compute on a vendor's GPUs."""

from typing import NamedTuple


class Toolkit(NamedTuple):
    name: str  # such as CUDA
    torch_build: str  # the key of torch/version.py that a PyTorch for it has set
    runs_cupy: bool
    torch_install: str = ""  # the command that installs that PyTorch, where our extras do not
