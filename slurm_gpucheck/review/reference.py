"""Every check with its mode and thresholds. `gpucheck checks` and the docs' reference both come from here."""

from typing import Any, NamedTuple

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config, section_class
from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.deep.registry import all_deep_checks


class Entry(NamedTuple):
    name: str
    kind: str  # fast, site or deep
    mode: str
    thresholds: dict[str, Any]
    summary: str


def entries(config: Config) -> list[Entry]:
    from slurm_gpucheck.config.sweeper import SweeperSettings

    runner, suite = Runner(config), config.section(SweeperSettings).checks

    def value(key: str) -> Any:
        section: Section = config.section(section_class(key.partition(".")[0]))
        return getattr(section, key.partition(".")[2])

    return [
        *(
            Entry(
                name,
                "fast",
                runner.modes[name],
                {key: runner.options[name][key] for key in check.thresholds},
                check.summary,
            )
            for name, check in runner.checks.items()
        ),
        *(
            Entry(name, "site", site.mode, {"timeout_seconds": site.timeout_seconds}, " ".join(site.command))
            for name, site in config.commands.items()
        ),
        *(
            Entry(
                name,
                "deep",
                "sweeper" if name in suite else "on request",
                {key: value(key) for key in check.judged_by} | check.options(config),
                check.summary,
            )
            for name, check in all_deep_checks(config).items()
        ),
    ]
