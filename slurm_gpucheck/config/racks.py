"""The `[racks]` table."""

from slurm_gpucheck.config.schema import Section, setting


class RackSettings(Section):
    table = "racks"

    survey_seconds: float = setting(600.0, "How often the sweeper compares the cliques of a rack. 0: never.")
    min_trays: int = setting(3, "So many trays with far-end faults are one incident of their rack.", least=2)
    window_seconds: float = setting(900.0, "They must have been drained within this time.", least=1)
