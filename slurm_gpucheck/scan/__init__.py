"""Deep checks across nodes, from the controlling side. `scan`, `deep` and the sweeper share it."""
