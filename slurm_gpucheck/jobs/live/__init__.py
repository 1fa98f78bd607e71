"""Running jobs. A step samples the ranks on each node (node/), and pure functions judge the samples."""
