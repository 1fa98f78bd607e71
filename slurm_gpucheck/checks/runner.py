"""Running the checks with the site's modes and thresholds."""

import time
from collections.abc import Collection
from typing import Any, cast

from slurm_gpucheck.checks.registry import Check, all_checks, broken_plugins
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.config.schema import MODES, Setting, setting, validated
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.model.text import suggestion
from slurm_gpucheck.system.child import Child, Send

_MODE = cast(Setting, setting("enforce", "`observe` turns a failure into a warning.", choices=MODES))
_PLUGIN_SECONDS = 2.0


class Runner:
    """Raises ConfigError for a bad `[checks]`, `[xid]` or `[sxid]` table."""

    def __init__(self, config: Config, absent_vendors: frozenset[str] = frozenset()) -> None:
        known = all_checks(absent_vendors)
        if any(name.replace("_", "-") not in known for name in config.checks):  # it may be an absent vendor's
            known = all_checks()
        # A release may add a check of the host under a name that a site's command already has.
        self.checks = {n: c for n, c in known.items() if c.about_gpus or n not in config.commands}
        self.grace = config.section(GateSettings).boot_grace_seconds
        self.modes = {name: command.mode for name, command in config.commands.items()}
        self.options: dict[str, dict[str, Any]] = {}
        try:
            self._configure(config)
        except ConfigError as error:
            raise ConfigError(f"{config.path}: {error}") from None

    def _configure(self, config: Config) -> None:
        tables = {name.replace("_", "-"): table for name, table in config.checks.items()}
        for name in tables:
            if name not in self.checks and not broken_plugins:
                key = f"checks.{name}"
                raise ConfigError(f"unknown key {key!r:.80}; {suggestion(name, list(self.checks))}")
        for name in config.commands:
            if name in self.checks or not name.replace("-", "").replace("_", "").isalnum():
                raise ConfigError(f"commands.{name}: the name must be one word that no check of the GPUs has")
        for name, check in self.checks.items():
            declared = {"mode": _MODE, **check.thresholds}
            self.options[name] = validated(declared, tables.get(name, {}), f"checks.{name}")
            self.modes[name] = self.options[name].pop("mode")
            if check.options:
                self.options[name] |= check.options(config)

    def sustained(self) -> set[str]:
        return {name for name, check in self.checks.items() if check.sustained}

    def flickering(self) -> set[str]:
        return {name for name, check in self.checks.items() if check.flickers}

    def judge(self, node: Snapshot, profile: Profile, only: Collection[str] | None = None) -> list[Finding]:
        findings = []
        for name, check in self.checks.items():
            if self.modes[name] != "off" and (only is None or name in only):
                run = self._run if check.built_in else self._run_apart
                found = run(check, node, profile)
                starting = check.settles and node.uptime < self.grace
                findings += [self._excused(finding, node) if starting else finding for finding in found]
        findings += [finding for finding in node.commands if self.modes.get(finding.check) != "off"]
        for name, why in broken_plugins.items():
            findings.append(Finding(name, Status.UNKNOWN, f"the plugin {name} did not load: {why}"))
        return [self._in_mode(finding) for finding in findings]

    def _run(self, check: Check, node: Snapshot, profile: Profile) -> list[Finding]:
        try:
            findings = check.function(node, profile, **self.options[check.name])
            return [finding._replace(check=check.name) for finding in findings]
        except Exception as error:
            return [Finding(check.name, Status.UNKNOWN, f"the check {check.name} broke: {error!r}")]

    def _run_apart(self, check: Check, node: Snapshot, profile: Profile) -> list[Finding]:
        """A site's check that hangs or crashes must not cost the others their verdicts."""

        def run(send: Send) -> None:
            for finding in self._run(check, node, profile):
                send((finding.to_json(),))

        child = Child(run)
        findings = [Finding.from_json(data) for (data,) in child.messages(time.monotonic() + _PLUGIN_SECONDS)]
        if child.outcome != "ended":
            message = f"the check {check.name} did not finish in {_PLUGIN_SECONDS:g} s ({child.outcome})"
            findings.append(Finding(check.name, Status.UNKNOWN, message))
        return findings

    def _excused(self, finding: Finding, node: Snapshot) -> Finding:
        if finding.status is not Status.FAIL:
            return finding
        return finding._replace(
            status=Status.UNKNOWN, message=f"{finding.message}, {node.uptime:.0f} s after the boot"
        )

    def _in_mode(self, finding: Finding) -> Finding:
        observed = finding.status is Status.FAIL and self.modes.get(finding.check) == "observe"
        return finding._replace(status=Status.WARN, observed=True) if observed else finding
