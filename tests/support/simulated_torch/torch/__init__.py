"""Gives way to the real PyTorch, and lends it simulated GPUs."""

import importlib
import sys
from pathlib import Path

import simulated_gpus

sys.path.remove(str(Path(__file__).parents[1]))
del sys.modules["torch"]
simulated_gpus.attach(importlib.import_module("torch"))
