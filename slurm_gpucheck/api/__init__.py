"""The Python API: one function for each thing that the `gpucheck` command does. See docs/api.md.

A function's module is imported when the function is first used, so that `gpucheck check` does not
load the scanner. Each name is listed twice: in `_EXPORTS` for Python, and below it for type checkers.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

# A module of this package -> the names that it exports.
_EXPORTS = {
    "acceptance": ["acceptance"],
    "baseline": ["baseline_compare", "baseline_save"],
    "bundle": ["bundle"],
    "check": ["check", "replay", "replay_folder"],
    "checks": ["checks"],
    "configcheck": ["configcheck"],
    "context": ["load_config"],
    "deep": ["deep"],
    "demo": ["demo"],
    "doctor": ["doctor"],
    "gpu_hold": ["hold_gpu", "release_gpu"],
    "history": ["history", "stream_history", "suspects"],
    "hook_times": ["hook_times"],
    "import_nhc": ["import_nhc"],
    "install": ["install"],
    "job": ["job", "job_files", "job_page"],
    "learn": ["learn"],
    "notify": ["notify"],
    "overrule": ["burn_in", "hold", "pause", "release", "silence"],
    "parse": ["parse", "parse_text", "tool_names"],
    "reboot": ["cancel_reboot", "reboot"],
    "report": ["report"],
    "scan": ["scan", "scan_plan"],
    "stats": ["stats"],
    "status": ["status"],
    "sweep": ["sweep"],
    "validate": ["validate"],
    "why": ["why", "why_job"],
}

if TYPE_CHECKING:
    from slurm_gpucheck.api.acceptance import acceptance as acceptance
    from slurm_gpucheck.api.baseline import baseline_compare as baseline_compare
    from slurm_gpucheck.api.baseline import baseline_save as baseline_save
    from slurm_gpucheck.api.bundle import bundle as bundle
    from slurm_gpucheck.api.check import check as check
    from slurm_gpucheck.api.check import replay as replay
    from slurm_gpucheck.api.check import replay_folder as replay_folder
    from slurm_gpucheck.api.checks import checks as checks
    from slurm_gpucheck.api.configcheck import configcheck as configcheck
    from slurm_gpucheck.api.context import load_config as load_config
    from slurm_gpucheck.api.deep import deep as deep
    from slurm_gpucheck.api.demo import demo as demo
    from slurm_gpucheck.api.doctor import doctor as doctor
    from slurm_gpucheck.api.gpu_hold import hold_gpu as hold_gpu
    from slurm_gpucheck.api.gpu_hold import release_gpu as release_gpu
    from slurm_gpucheck.api.history import history as history
    from slurm_gpucheck.api.history import stream_history as stream_history
    from slurm_gpucheck.api.history import suspects as suspects
    from slurm_gpucheck.api.hook_times import hook_times as hook_times
    from slurm_gpucheck.api.import_nhc import import_nhc as import_nhc
    from slurm_gpucheck.api.install import install as install
    from slurm_gpucheck.api.job import job as job
    from slurm_gpucheck.api.job import job_files as job_files
    from slurm_gpucheck.api.job import job_page as job_page
    from slurm_gpucheck.api.learn import learn as learn
    from slurm_gpucheck.api.notify import notify as notify
    from slurm_gpucheck.api.overrule import burn_in as burn_in
    from slurm_gpucheck.api.overrule import hold as hold
    from slurm_gpucheck.api.overrule import pause as pause
    from slurm_gpucheck.api.overrule import release as release
    from slurm_gpucheck.api.overrule import silence as silence
    from slurm_gpucheck.api.parse import parse as parse
    from slurm_gpucheck.api.parse import parse_text as parse_text
    from slurm_gpucheck.api.parse import tool_names as tool_names
    from slurm_gpucheck.api.reboot import cancel_reboot as cancel_reboot
    from slurm_gpucheck.api.reboot import reboot as reboot
    from slurm_gpucheck.api.report import report as report
    from slurm_gpucheck.api.scan import scan as scan
    from slurm_gpucheck.api.scan import scan_plan as scan_plan
    from slurm_gpucheck.api.stats import stats as stats
    from slurm_gpucheck.api.status import status as status
    from slurm_gpucheck.api.sweep import sweep as sweep
    from slurm_gpucheck.api.validate import validate as validate
    from slurm_gpucheck.api.why import why as why
    from slurm_gpucheck.api.why import why_job as why_job

_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


class _LazyPackage(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Python binds an imported submodule to its package: the module `check` would hide `check()`.
        if not (name in _MODULE_OF and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted(_MODULE_OF)


sys.modules[__name__].__class__ = _LazyPackage
