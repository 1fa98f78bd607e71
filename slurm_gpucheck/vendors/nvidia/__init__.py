"""NVIDIA's GPUs, read through NVML."""

RACK_GPU_IDS = ("2941", "31a1", "31c2")  # the PCI device ids of GB200 and GB300
