"""The gate around every job: deadlines, node state and the drain decision."""
