"""Writes reference.md from the declarations that the code itself runs on."""

import json
from pathlib import Path

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import SECTIONS, Config, section_class
from slurm_gpucheck.config.by_node import NodeGroup
from slurm_gpucheck.config.deep import DeepCommand
from slurm_gpucheck.config.general import SiteCommand, TopLevel
from slurm_gpucheck.config.host import KINDS, Rule
from slurm_gpucheck.config.job_diagnosis import SignatureSettings
from slurm_gpucheck.config.operations import Route
from slurm_gpucheck.config.profiles import Floors, Ports, Profile, resolve, shipped_names
from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.deep.registry import all_deep_checks
from slurm_gpucheck.review.reference import entries

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Every check, config key and shipped profile. `make docs` writes this page from the code, and `gpucheck checks`
prints the checks with your config's values. [Checks](checks.md) explains the traits."""
TRAITS = {"own_gpu": "own GPU", "settles": "settles", "flickers": "flickers", "sustained": "sustained"}


def table(title, header, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([title, "", lines[0], "|---" * len(header) + "|", *lines[1:]])


def setting_row(key, spec):
    default = "" if isinstance(spec.default, Section) else f"`{json.dumps(spec.default)}`"
    allowed = ", ".join(f"`{choice}`" for choice in spec.choices)
    if type(spec.default) in (int, float):
        allowed = f"{spec.least:,.12g} " + (f"to {spec.most:,.12g}" if spec.most < 1e15 else "or more")
    return f"`{key}`", default, allowed, spec.doc


def settings_table(title, declared):
    return table(title, ("Key", "Default", "Allowed", "Meaning"), [setting_row(*item) for item in declared])


def check_tables():
    checks, listed = all_checks(), entries(Config())
    fast = (
        (f"`{e.name}`", e.summary, ", ".join(t for key, t in TRAITS.items() if getattr(checks[e.name], key)))
        for e in listed
        if e.kind == "fast"
    )
    yield table("## Fast checks", ("Check", "What must hold", "Traits"), fast)
    deep = (
        (f"`{e.name}`", e.summary, e.mode, ", ".join(f"`{key}`" for key in e.thresholds))
        for e in listed
        if e.kind == "deep"
    )
    yield table("## Deep checks", ("Check", "What it does", "Runs", "Judged by"), deep)


def config_tables():
    yield "## Config keys"
    yield settings_table("### Top level", TopLevel.declared().items())
    for section in (
        *map(section_class, SECTIONS),
        Route,
        SignatureSettings,
        SiteCommand,
        NodeGroup,
        DeepCommand,
        Profile,
        Ports,
        Floors,
    ):
        yield settings_table(f"### `[{section.table}]`", section.declared().items())
    yield settings_table(
        "### `[[host.KIND]]`\n\nEach [host rule](host.md) takes these keys.", Rule.declared().items()
    )
    for kind in KINDS.values():
        own = [(key, spec) for key, spec in kind.declared().items() if key not in Rule.declared()]
        if own:
            yield settings_table(f"### `[[{kind.table}]]`", own)
    thresholds = ((f"{n}.{key}", spec) for n, c in all_checks().items() for key, spec in c.thresholds.items())
    title = "### `[checks.NAME]`\n\nEach fast check takes a `mode`: `enforce`, `observe` or `off`."
    yield settings_table(title, thresholds)
    deep = all_deep_checks(Config()).values()
    keys = ((f"{check.name}.{key}", spec) for check in deep for key, spec in check.settings.items())
    yield settings_table("### `[deep.checks.NAME]`", keys)


def profile_row(name):
    profile = resolve(name, {}, "profile")
    ports = sum(group.count or len(group.names) for group in profile.port_groups.values())
    counts = (str(count or "") for count in (profile.gpus, profile.nvlinks, ports))
    return f"`{name}`", *counts, "yes" if profile.match_product else "", profile.source


def page():
    header = ("Profile", "GPUs", "NVLinks each", "RDMA ports", "Found by `auto`", "Source")
    profiles = table("## Shipped profiles", header, map(profile_row, shipped_names()))
    return "\n\n".join([INTRODUCTION, *check_tables(), *config_tables(), profiles]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
