"""Which nodes a host rule or a site command is for."""

from collections.abc import Iterable
from functools import cache

from slurm_gpucheck.config.schema import Section, Setting, setting
from slurm_gpucheck.model.errors import ConfigError, GpucheckError


class Scoped(Section):
    """Its subclasses inherit their keys."""

    hosts: str = setting("", "A host list of Slurm's node names. Empty: every node.")
    hostname: tuple[str, ...] = setting(
        (), "Patterns that must all fit the node, by its host name or by Slurm's name for it."
    )

    @classmethod
    @cache
    def declared(cls) -> dict[str, Setting]:
        members = (item for base in cls.__mro__ for item in vars(base).items())
        return {key: spec for key, spec in members if isinstance(spec, Setting)}

    def verify(self, where: str) -> None:
        verify_patterns(self.hostname, f"{where}.hostname")

    def applies_to(self, node: str, hostname: str, host_lists: dict[str, bool]) -> bool:
        """`host_lists` keeps answers, as the library that expands a list loads slowly."""
        if self.hosts and self.hosts not in host_lists:
            from slurm_gpucheck.system.hostlist import expand

            try:
                host_lists[self.hosts] = node in expand(self.hosts)
            except GpucheckError as error:
                raise ConfigError(f"hosts of [{self.table}]: {error}") from None
        if self.hosts and not host_lists[self.hosts]:
            return False
        if not self.hostname:
            return True
        from slurm_gpucheck.model.patterns import matches_one_of

        return all(matches_one_of(pattern, (node, hostname)) for pattern in self.hostname)


def verify_patterns(patterns: Iterable[str], where: str) -> None:
    for pattern in patterns:
        if not pattern.endswith(("/", "}")) and "[" not in pattern and "(" not in pattern:
            continue  # a plain glob is always valid, and a hook is spared the import
        from slurm_gpucheck.model.patterns import problem_with

        if problem := problem_with(pattern):
            raise ConfigError(f"{where}: bad pattern {pattern!r:.60}: {problem}")
