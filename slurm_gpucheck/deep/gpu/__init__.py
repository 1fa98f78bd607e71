"""Deep checks of GPUs. Workers measure, one process for each GPU; the judges are pure."""
