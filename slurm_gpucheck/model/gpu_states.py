"""The states of a GPU and its driver, in words that suit any vendor.

The numbered ones are stored as numbers in saved snapshots, so those numbers never change.
"""

from enum import IntEnum, IntFlag

from slurm_gpucheck.model.results import Word


class _Numbered(IntEnum):
    def __str__(self) -> str:
        return str(self.value)


class ClockReason(IntFlag):
    """What holds a GPU's clocks below their maximum."""

    IDLE = 0x1
    POWER_CAP = 0x4
    HARDWARE_SLOWDOWN = 0x8
    SOFTWARE_THERMAL = 0x20
    HARDWARE_THERMAL = 0x40
    POWER_BRAKE = 0x80


class ComputeMode(_Numbered):
    """How many processes may use the GPU at once."""

    SHARED = 0
    ONE_THREAD = 1
    PROHIBITED = 2
    ONE_PROCESS = 3


class FabricState(_Numbered):
    """How far a GPU has come in joining its switch fabric."""

    NO_FABRIC = 0
    NOT_STARTED = 1
    IN_PROGRESS = 2
    COMPLETED = 3


class Recovery(_Numbered):
    """What the driver asks for before the GPU is used again."""

    NONE = 0
    RESET = 1
    REBOOT = 2
    DRAIN_PEER_TRAFFIC = 3
    DRAIN_AND_RESET = 4
    RECOVER_DOMAIN = 5
    BUS_RESET = 6
    SYSTEM_REBOOT = 7
    OTHER = 255


class FabricFault(Word):
    """Each value completes a sentence that starts with "fabric"."""

    REGISTRATION_FAILED = "registration failed"
    MISCONFIGURED = "is misconfigured"
    NO_PARTITION = "has given it no partition"
    TOO_FEW_LINKS = "has too few links"
    ROUTE_UNHEALTHY = "route is unhealthy"
    UNHEALTHY = "is unhealthy"
    DISPUTED = "reports a fault that its own summary denies"
    DEGRADED = "bandwidth is degraded"
    NO_MANAGER = "has lost the rack's fabric manager"
    TIMED_OUT = "is recovering from an access timeout"
    RECOVERING = "is recovering"


class GpuTrouble(Word):
    """Why a GPU did not answer every question."""

    LOST = "lost"
    NO_POWER = "no-power"
    DAMAGED_INFOROM = "damaged-inforom"
    UNREADABLE = "unreadable"  # through no fault of the GPU


class DriverFault(Word):
    """Why no job can use the driver."""

    NOT_LOADED = "not-loaded"
    VERSION_MISMATCH = "version-mismatch"
    BROKEN_LIBRARY = "broken-library"
    DOES_NOT_START = "does-not-start"
