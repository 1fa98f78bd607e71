"""The `[deep]` table."""

from slurm_gpucheck.config.schema import Section, setting


class DeepSettings(Section):
    table = "deep"

    quick_seconds: float = setting(6.0, "Seconds of matmuls at level `quick`.", least=0.1, most=86400)
    full_seconds: float = setting(600.0, "Seconds of load at level `full`.", least=0.1, most=86400)
    hold_seconds: float = setting(30.0, "At `full`, memory holds a pattern for up to this long.", most=3600)
    silence_seconds: float = setting(60.0, "A GPU that does nothing for this long has hung.", least=1)
    peer_percent: float = setting(
        20.0, "A GPU this far below the median of the node's others is slow.", least=1, most=99
    )
    corrected_ecc_limit: int = setting(
        100, "This many corrected ECC errors under load fail a GPU. Fewer warn.", least=1
    )
    dcgm_level: int = setting(1, "`dcgmi diag -r` at level `quick`.", least=1, most=4)
    dcgm_full_level: int = setting(3, "`dcgmi diag -r` at level `full`.", least=1, most=4)
