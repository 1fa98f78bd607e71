"""One node's run of the fast checks, and its state between runs."""
