"""Simulates ConstrainDevices=yes, under which a step that Slurm gave no GPU may open none."""

from slurm_gpucheck.demo.simulated.machine import Machine


def hide_gpus_outside_jobs(cluster):
    for machine in cluster.machines.values():
        blind = Machine(machine.folder / "blind", machine.library, machine.kind)
        blind.change(nvml={"sys.count": 0}, files={"dev/nvidiactl": ""}, remove=["dev/nvidia[0-9]*"])
    folder = f"{cluster.folder}/$SLURMD_NODENAME/blind"
    hide = (
        '[ -z "$SLURM_STEP_GPUS" ] && '
        f"export SIMULATED_NVML={folder}/nvml.txt GPUCHECK_ROOT={folder}/root\n"
    )
    cluster.command.write_text(cluster.command.read_text().replace("exec ", f"{hide}exec "))
