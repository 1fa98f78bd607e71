"""Deep checks: on one node, and across nodes."""
