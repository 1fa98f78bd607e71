"""The `[breaker]` table."""

import math

from slurm_gpucheck.config.schema import Section, setting


class BreakerSettings(Section):
    table = "breaker"

    enabled: bool = setting(True, "Whether hooks stop draining for a finding that many nodes share.")
    max_nodes: int = setting(32, "At most this many nodes are drained for one check in a window.", least=1)
    max_percent: float = setting(10.0, "And at most this share of all nodes.", most=100)
    min_nodes: int = setting(3, "The share never counts as fewer nodes than this.", least=1)
    rack_nodes: int = setting(18, "So many far-end faults do not count, so that one rack is drained whole.")
    window_seconds: float = setting(900.0, "The window.", least=1)

    def cap(self, cluster_size: int) -> int:
        return min(self.max_nodes, max(self.min_nodes, math.ceil(cluster_size * self.max_percent / 100)))
