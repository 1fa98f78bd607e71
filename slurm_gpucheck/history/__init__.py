"""What happened to each node, in SQLite on the sweeper's host."""
