"""A reboot, through Slurm's RebootProgram."""

from slurm_gpucheck.model.results import Action
from slurm_gpucheck.sweeper.remedies import Treatment, remedy


@remedy("reboot", "reboot", cures=[Action.RESET, Action.REBOOT], reboots=True)
def reboot(treatment: Treatment) -> dict[str, str]:
    refused = [name for name in treatment.nodes if not treatment.door.reboot(name, treatment.is_ours)]
    return dict.fromkeys(refused, "its reason changed just before")
