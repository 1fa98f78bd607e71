"""Turning what a person asks of `deep` or `scan` into a request."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.request import LEVELS, Request, overridden, tables_of
from slurm_gpucheck.model.errors import GpucheckError

_LONGEST_LOAD, _LONGEST_STORAGE_TEST, _MOST_ITERATIONS = 86400, 3600, 1000


def default_request(config: Config) -> Request:
    return Request(registry.default_checks(config), tables=tables_of(config))


def changed(
    config: Config,
    request: Request,
    checks: Sequence[str],
    level: str | None,
    duration: float | None,
    iterations: int | None,
    settings: Mapping[str, object],
) -> Request:
    """What is empty or None stays as the request has it."""
    if level not in (None, *LEVELS):
        raise GpucheckError(f"the level must be quick or full, not {level!r:.40}")
    if duration is not None and not 0.1 <= duration <= _LONGEST_LOAD:
        raise GpucheckError(f"the duration must be from 0.1 to {_LONGEST_LOAD} seconds, not {duration:g}")
    if iterations is not None and not 1 <= iterations <= _MOST_ITERATIONS:
        raise GpucheckError(f"iterations must be from 1 to {_MOST_ITERATIONS}, not {iterations}")
    words = as_list(checks)
    if words:
        request = request._replace(checks=tuple(words), named=registry.asked_by_name(config, words))
    if duration:
        seconds = min(_LONGEST_STORAGE_TEST, duration)
        settings = {"storage.seconds": seconds, "ingest.seconds": seconds, **settings}
    return request._replace(
        checks=registry.select(config, request.checks),
        level=level or request.level,
        duration=duration or request.duration,
        iterations=iterations or request.iterations,
        tables=overridden(request.tables, settings),
    )


def as_list(words: Sequence[str]) -> list[str]:
    """One text, where a list of them is expected, is not a list of its letters."""
    return [words] if isinstance(words, str) else list(words)


def node_counts(sweep: str | Sequence[int], nodes: int) -> tuple[int, ...]:
    """`sweep` is `all`, counts with commas, or a list of counts."""
    if sweep == "all":
        return tuple(range(1, nodes + 1))
    words = sweep.split(",") if isinstance(sweep, str) else [str(count) for count in sweep]
    if not all(word.strip().isdecimal() and int(word) for word in words):
        raise GpucheckError(f"--sweep takes node counts, such as 1,2,4, not {sweep!r:.40}")
    return tuple(sorted(set(map(int, words))))


def planted(
    config: Config, wishes: Iterable[str], checks: Collection[str], nodes: Collection[str]
) -> dict[str, str]:
    """Each `FAULT:NODE` by node. One that could not show is refused."""
    across_nodes = [check for check in registry.all_deep_checks(config).values() if check.needs_partners]
    faults = {}
    for wish in wishes:
        fault, _, node = wish.partition(":")
        noticed_by = [check.name for check in across_nodes if fault in check.shows_faults]
        if not noticed_by or node not in nodes:
            raise GpucheckError(
                f"--inject {wish!r:.60}: give slow:NODE or corrupt:NODE, for a node under test"
            )
        if set(noticed_by).isdisjoint(checks):
            raise GpucheckError(f"--inject {fault} needs one of the checks {', '.join(noticed_by)}")
        faults[node] = fault
    return faults
