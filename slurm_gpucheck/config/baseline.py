"""The `[baseline]` table."""

from slurm_gpucheck.config.schema import Section, setting


class BaselineSettings(Section):
    table = "baseline"

    file: str = setting(
        "", "The site's baseline, ours or Bobber's, which deep checks are judged against. Nodes read it too."
    )
    tolerance_percent: float = setting(
        -1.0,
        "How far a figure may fall short. -1: the file's own, which for Bobber's is 0.",
        least=-1,
        most=99,
    )
