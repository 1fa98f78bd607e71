"""Simulated hardware: a stand-in NVML library for the real pynvml, and a tree of kernel files."""
