"""One folder for each maker of GPUs: how its GPUs are read, its log lines and its own checks."""
