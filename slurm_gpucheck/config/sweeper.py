"""The `[sweeper]` table."""

from slurm_gpucheck.config.schema import Section, setting
from slurm_gpucheck.model.errors import ConfigError


class SweeperSettings(Section):
    table = "sweeper"

    checks: tuple[str, ...] = setting(
        ("fast", "memory", "compute", "bandwidth", "nccl", "net", "rdma", "rails"),
        "The suite that a drained node must pass.",
    )
    command: str = setting("", "The `gpucheck` to start on nodes. By default, the path of this one.")
    level: str = setting("quick", "The level of that suite.", choices=("quick", "full"))
    backend: str = setting(
        "auto", "`auto`: pyslurm where it is installed and works.", choices=("auto", "commands", "pyslurm")
    )
    interval_seconds: float = setting(2.0, "The wait between two looks at Slurm.", least=0.1, most=60)
    watch_seconds: float = setting(
        2.0, "The wait between fast checks of nodes that wait for their fault to go. 0: off.", most=3600
    )
    max_nodes: int = setting(64, "Nodes under test at once.", least=1)
    batch_nodes: int = setting(16, "Nodes in one test job.", least=1)
    start_seconds: float = setting(60.0, "A test job that has not started by then is given up.", least=1)
    test_minutes: int = setting(30, "A test job's time limit, unless its checks may take longer.", least=1)
    borrow: bool = setting(True, "Whether tests across nodes may borrow two idle healthy nodes as partners.")
    retry_seconds: float = setting(60.0, "The wait after a failed test. It doubles each time.", least=0.1)
    max_retry_seconds: float = setting(3600.0, "The longest such wait.", least=0.1)
    reset: bool = setting(False, "Whether the sweeper may reset GPUs. Nodes read this too.")
    reset_command: tuple[str, ...] = setting(
        (), "What resets a node's GPUs, with no shell. By default `nvidia-smi` or `amd-smi` resets them all."
    )
    reset_services: tuple[str, ...] = setting(
        (
            "dcgm-exporter",
            "nvidia-dcgm-exporter",
            "nvidia-dcgm",
            "nvidia-imex",
            "nvidia-fabricmanager",
            "nvidia-persistenced",
        ),
        "systemd units that hold GPUs. Those that run are stopped in this order for a reset, then started.",
    )
    reset_seconds: float = setting(600.0, "The limit on the reset command.", least=1)
    fabric_seconds: float = setting(180.0, "How long the NVSwitch fabric may take to return after a reset.")
    reboot: bool = setting(False, "Whether the sweeper may reboot nodes, through Slurm's RebootProgram.")
    reboot_seconds: float = setting(1800.0, "A node that is not back by then is held.", least=1)
    remedies: tuple[str, ...] = setting((), "Other remedies that the sweeper may use, by name.")
    max_remedies: int = setting(2, "A node is held after this many remedies that did not help.", least=1)
    max_rebooting: int = setting(8, "Nodes rebooting at once.", least=1)
    repeat_limit: int = setting(5, "A node or card drained this often is held although it passes. 0: never.")
    repeat_days: float = setting(7.0, "The window of that count.", least=0.001)
    idle_test_hours: float = setting(0.0, "Test idle nodes whose last pass is older than this. 0: off.")
    idle_test_nodes: int = setting(4, "Idle nodes under such a test at once.", least=1)
    adopt: tuple[str, ...] = setting(
        (), "Others' drain reasons to treat as ours, as globs, such as `Kill task failed*`."
    )
    roll_call_hours: float = setting(
        6.0, "Ask each node this often when its hooks last ran, through `srun --no-allocate`. 0: off."
    )
    lease_seconds: int = setting(
        45, "A standby takes over from a sweeper that has been silent for this long.", least=3, most=3600
    )
    history_days: float = setting(365.0, "Older history is dropped.", least=1)

    @property
    def has_own_suite(self) -> bool:
        """Configs that an earlier `install` wrote spell the default out, which is no choice of the site's."""
        return set(self.checks) != set(self.declared()["checks"].default)

    def verify(self, where: str) -> None:
        self.checks = tuple(name.strip().lower() for name in self.checks)
        if not self.checks:
            raise ConfigError(f"{where}.checks is empty")
        if any(not pattern.strip("*? ") for pattern in self.adopt):
            raise ConfigError(f"{where}.adopt would take every person's drain: name each reason")
