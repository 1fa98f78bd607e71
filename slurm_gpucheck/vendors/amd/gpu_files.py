"""The files of one GPU. A read may wait for its firmware, and is refused during a reset."""

import errno
from collections.abc import Callable

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.vendors.amd import gpu_metrics, kfd

_NOT_OFFERED = (errno.ENOENT, errno.EINVAL, errno.EOPNOTSUPP, errno.ENODATA, errno.EACCES)
_MOST_BYTES = 1 << 20


class GpuFiles:
    def __init__(self, address: str, announce: Callable[[str], None] = lambda name: None) -> None:
        """`announce` is told each file's name before it is read."""
        self.folder, self._announce = kfd.folder_of(address), announce
        self.errors: dict[str, int] = {}  # by file, where the driver has it and refused
        self._hwmon = "hwmon/" + next(iter(self.names("hwmon")), "")

    def names(self, folder: str) -> list[str]:
        return sysfs.names(f"{self.folder}/{folder}")

    def data(self, name: str) -> bytes | None:
        self._announce(name)
        try:
            with open(f"{self.folder}/{name}", "rb") as file:
                return file.read(_MOST_BYTES)
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                self.errors[name] = error.errno or 0
            return None

    def text(self, name: str) -> str | None:
        data = self.data(name)
        return None if data is None else data.decode(errors="replace").strip()

    def number(self, name: str) -> int | None:
        text = self.text(name)
        return int(text) if text and text.isdecimal() else None

    def metrics(self) -> gpu_metrics.Metrics:
        return gpu_metrics.parse(self.data("gpu_metrics") or b"")

    def _sensor(self, name: str, unit: int) -> int | None:
        value = self.number(f"{self._hwmon}/{name}")
        return value // unit if value else None

    def temperature(self, which: str = "input") -> int | None:
        """Of the hot spot. `crit` gives its limit."""
        return self._sensor(f"temp2_{which}", 1000)

    def memory_temperature(self, which: str = "input") -> int | None:
        return self._sensor(f"temp3_{which}", 1000)

    def milliwatts(self) -> int | None:
        return self._sensor("power1_input", 1000) or self._sensor("power1_average", 1000)

    def limit_watts(self, which: str = "cap") -> int | None:
        return self._sensor(f"power1_{which}", 10**6)

    def clock_mhz(self) -> int | None:
        return self._sensor("freq1_input", 10**6)
