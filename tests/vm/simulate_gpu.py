"""Run in the guests' tree as it is built: lays out one simulated GPU in /opt/simulated-gpu.

files/usr/local/sbin/guest-hardware lays these files over a real PCIe device at each boot, so the GPU has
the kernel's own error counters and bridge.
"""

import shutil
import site
import subprocess
from pathlib import Path

from slurm_gpucheck.deep import gpu
from slurm_gpucheck.demo.simulated.machine import Machine, build_nvml

FOLDER = Path("/opt/simulated-gpu")
CUDA = Path("/opt/simulated-cuda")  # a copy of tests/support/simulated_cuda
ADDRESS = "0000:03:00.0"

# Hooks get no environment from Slurm, so each Python of the venv sets the stand-in's own.
# As with the real driver, a process that may not open the device file sees no GPU.
STARTUP = f"""import os
os.environ["SIMULATED_CUDA"] = "{CUDA}/device.so"
try:
    os.close(os.open("/dev/nvidia0", os.O_RDWR))
    os.environ["SIMULATED_NVML"] = "{FOLDER}/nvml.txt"
except OSError:
    os.environ["SIMULATED_NVML"] = "{FOLDER}/hidden/nvml.txt"
"""


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    library = build_nvml(Path("/usr/local/lib"))
    subprocess.run(["ldconfig"], check=True)
    kernels = Path(gpu.__file__).with_name("kernels")
    compiler = ["c++", "-O1", "-w", "-std=c++17", "-shared", "-fPIC", f"-I{CUDA}", f"-I{kernels}"]
    subprocess.run([*compiler, "-o", CUDA / "device.so", CUDA / "device.cpp"], check=True)

    machine = Machine(FOLDER, library, "h100-vm")
    machine.change(nvml={"0.bus_id": f"0000{ADDRESS}"}, remove=["sys/bus/pci/devices/*/aer_dev_*"])
    Machine(FOLDER / "hidden", library, "h100-vm").change(nvml={"sys.count": 0}, remove=["0.*"])

    (device,) = (machine.root / "sys/bus/pci/devices").iterdir()
    (device / "driver").unlink(missing_ok=True)
    (device / "driver").symlink_to("../../../../bus/pci/drivers/nvidia")
    device.rename(FOLDER / "device")
    (listed,) = (machine.root / "proc/driver/nvidia/gpus").iterdir()
    information = listed / "information"
    information.write_text(information.read_text().replace(listed.name, ADDRESS))
    listed.rename(listed.with_name(ADDRESS))

    packages = Path(site.getsitepackages()[0])
    (packages / "simulated_gpu.py").write_text(STARTUP)
    (packages / "simulated_gpu.pth").write_text("import simulated_gpu\n")


if __name__ == "__main__":
    main()
