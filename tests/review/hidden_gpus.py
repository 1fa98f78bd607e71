"""Simulates ConstrainDevices=yes, under which a step that Slurm gave no GPU may open none."""

from slurm_gpucheck.demo.simulated.machine import Machine


def hide_gpus_outside_jobs(cluster):
    for machine in cluster.machines.values():
        blind = Machine(machine.folder / "blind", machine.library, machine.kind)
        for device in (blind.root / "proc/driver/nvidia/gpus").iterdir():
            blind.node.links[f"sys/bus/pci/devices/{device.name}/driver"] = "sys/bus/pci/drivers/nvidia"
        blind.change(nvml={"sys.count": 0}, files={"dev/nvidiactl": ""}, remove=["dev/nvidia[0-9]*"])
    folder = f"{cluster.folder}/$SLURMD_NODENAME/blind"
    hide = (
        f'[ -z "$SLURM_STEP_GPUS" ] && export SIMULATED_NVML={folder}/nvml.txt GPUCHECK_ROOT={folder}/root\n'
    )
    cluster.command.write_text(cluster.command.read_text().replace("exec ", f"{hide}exec "))
