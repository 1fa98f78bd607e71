"""The rack as a unit: nodes that have strayed from its NVLink domain, and faults of its switches."""
