"""AMD Instinct GPUs, read from sysfs, KFD and the kernel's log. No ROCm library is needed."""
