"""The top-level keys, and the tables that every hook reads."""

from slurm_gpucheck.config.schema import MODES, Section, setting
from slurm_gpucheck.config.scope import Scoped, verify_patterns
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Action


class TopLevel(Section):
    mode: str = setting(
        "enforce",
        "`observe` logs and publishes what the hooks would do, and drains nothing.",
        choices=("enforce", "observe"),
    )
    profile: str = setting(
        "",
        "The profile for nodes that no `hosts` list names: a shipped one, one of yours, or `auto` to "
        "choose a shipped one by the machine's product name.",
    )


class GateSettings(Section):
    table = "gate"

    boot_grace_seconds: float = setting(
        300.0, "After a boot, links and services that are still starting give `unknown` for this long."
    )
    debounce: int = setting(3, "Checks in a row that must see a thermal or power signal.", least=1)
    confirm_samples: int = setting(
        3, "Readings within one check that must all show a fault that can flicker.", least=1, most=10
    )
    confirm_interval_seconds: float = setting(0.5, "The wait between those readings.", most=5)
    nvml_silence_seconds: float = setting(
        10.0,
        "A GPU's driver that is silent for this long has hung. NVML's start gets longer.",
        least=0.1,
        most=17,
    )
    prove_boots: bool = setting(
        False, "Drain a new or rebooted node until it has passed the sweeper's suite in that boot."
    )
    slurm_gpu_order: str = setting(
        "auto",
        "How Slurm numbers a node's GPUs: by `pci` address, as with AutoDetect, or by the `minor` number of "
        "their device files. `auto` reads gres.conf.",
        choices=("auto", "pci", "minor"),
    )
    mounts: tuple[str, ...] = setting((), "Mount points that every node needs. A profile can add more.")


class SlurmSettings(Section):
    table = "slurm"

    bin_dir: str = setting("", "The folder of `scontrol`, if it is not on PATH or in a usual place.")
    conf: str = setting("", "slurm.conf, if not at its default path: HealthCheckProgram gets no SLURM_CONF.")
    timeout_seconds: float = setting(15.0, "The limit on one Slurm call. Hooks allow less.", least=0.1)
    job_options: tuple[str, ...] = setting(
        (), "More options for the jobs of `sweep` and `scan`, such as `--account=admin`."
    )
    mpi: str = setting("pmix", "srun's `--mpi` for nccl-tests across nodes.")


class SiteCommand(Scoped):
    """`[commands.NAME]`. By default as in Nagios: exit 0 passes, 1 warns, 2 fails, all else is unknown."""

    table = "commands.NAME"

    command: tuple[str, ...] = setting((), "The program and its arguments. No shell is involved.")
    env: dict[str, str] = setting({}, "More environment variables for it.")
    mode: str = setting("enforce", "As for a built-in check.", choices=MODES)
    action: str = setting("recheck", "The action of a failure.", choices=[a.value for a in Action][1:])
    phases: tuple[str, ...] = setting(
        ("prolog", "epilog", "periodic"),
        "The hooks that run it. The deep check `fast` always does.",
        choices=("prolog", "epilog", "periodic"),
    )
    fail_codes: tuple[int, ...] = setting((2,), "The exit codes that fail.", item=int, most=255)
    pass_codes: tuple[int, ...] = setting(
        (), "If set, only these pass, and all others fail but a shell's 126 and 127.", item=int, most=255
    )
    output: tuple[str, ...] = setting(
        (), "Patterns for its standard output. Each must fit a line, and a negated one none, or it fails."
    )
    timeout_seconds: float = setting(5.0, "Past this it is ended.", least=0.1, most=15)
    on_timeout: str = setting("unknown", "Its status then.", choices=("unknown", "warn", "fail"))

    def verify(self, where: str) -> None:
        super().verify(where)
        verify_patterns(self.output, f"{where}.output")
        if not self.command:
            raise ConfigError(f"{where}.command is missing: give the program and its arguments as a list")
