"""The machine instructions in the compiled kernels, as the table of docs/compute.md.

It needs no GPU, but CuPy, NVRTC and `nvdisasm`, which the package nvidia-cuda-nvdisasm has.
"""

import argparse
import re
import subprocess
import tempfile

from cuda.pathfinder import find_nvidia_binary_utility

from slurm_gpucheck.deep.checks.compute.units import UNITS
from slurm_gpucheck.deep.gpu import compiler

# Their suffixes name a function or a type, and not only a detail of the encoding.
WITH_SUFFIXES = re.compile(r"MUFU|[DHIQ]G?MMA|SHFL|ATOM[GS]|REDG?$|F2FP")
DETAILS = {"E", "STRONG", "GPU", "RN", "PACK_AB", "PACK_AB_MERGE_C", "UNPACK_B", "SATFINITE"}
NO_WORK = {"NOP", "EXIT", "BRA", "BSSY", "BSYNC", "CALL", "RET", "WARPSYNC"}


def name_of(instruction):
    opcode, *suffixes = instruction.split(".")
    if WITH_SUFFIXES.match(opcode):
        return ".".join([opcode, *(suffix for suffix in suffixes if suffix not in DETAILS)])
    return opcode


def instructions_by_kernel(module, architecture):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiler.compiled(module, architecture))
        file.flush()
        listing = subprocess.check_output(
            [find_nvidia_binary_utility("nvdisasm"), "-c", file.name], text=True
        )
    for section in re.split(r"\.section\s+\.text\.", listing)[1:]:
        found = set(map(name_of, re.findall(r"\*/\s+(?:@!?\w+ )?([A-Z][\w.]*)", section)))
        yield section.partition(",")[0], found - NO_WORK


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", type=int, default=90, help="such as 80 for an A100")
    architecture = parser.parse_args().architecture
    kernels = {}
    for module in compiler.UNIT_MODULES:
        kernels.update(instructions_by_kernel(module, architecture))
    common = set.intersection(*kernels.values())
    print(f"| Unit | Instructions |\n|---|---|\n| Every unit | {', '.join(sorted(common))} |")
    for unit in UNITS:
        if unit.name in kernels:
            print(f"| `{unit.name}` | {', '.join(sorted(kernels[unit.name] - common))} |")


if __name__ == "__main__":
    main()
