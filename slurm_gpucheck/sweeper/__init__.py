"""The daemon that tests drained nodes, repairs them where it may, and resumes those that pass."""
