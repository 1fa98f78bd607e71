"""What runs on a node in the checks across nodes."""
