"""Reading the machine once, into a Snapshot. Probes judge nothing."""
