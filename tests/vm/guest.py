"""Debian guests under QEMU's software emulation, joined to each other and to nothing else."""

import base64
import json
import secrets
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from tests.support.cluster import wait_until

BOOT_SECONDS = 900
COMMAND_SECONDS = 600
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 mitigations=off systemd.default_timeout_start_sec=600"
NETWORKS = ("management", "fabric")

# The bits of the PCIe uncorrectable error status register, whose default severities these are.
PCIE_ERRORS = {"fatal": "MALF_TLP", "nonfatal": "COMP_TIME"}


class Guest:
    """Its sockets and its console log are in `folder`. Its disk forgets every write when it stops.

    Each of these devices has a PCIe root port of its own, in this order from bus 1: the NICs `management`
    and `fabric`, `gpu`, and the drive `nvme`.
    """

    def __init__(self, name, folder):
        self.name, self.folder = name, folder

    def qemu_command(self, image, links):
        """`links` has a socket netdev's `listen=` or `connect=` for each network."""
        number = self.name.removeprefix("n")
        devices = [
            f"virtio-net-pci,id=management,netdev=to-management,mac=52:54:00:00:00:0{number},romfile=",
            f"virtio-net-pci,id=fabric,netdev=to-fabric,mac=52:54:00:00:01:0{number},romfile=,speed=25000",
            "virtio-rng-pci,id=gpu,aer=on",
            f"nvme,id=nvme,drive=scratch,serial=scratch-{self.name}",
        ]
        options = [
            "-accel tcg -machine q35 -cpu Nehalem -smp 2 -m 1536 -nodefaults -display none",
            # Without this the firmware keeps PCIe hot plug and errors from the kernel.
            "-global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off",
            f"-kernel {image}/kernel -initrd {image}/initrd",
            f"-append '{KERNEL_OPTIONS} systemd.hostname={self.name}'",
            f"-drive file={image}/disk,format=raw,if=virtio,snapshot=on",
            "-blockdev null-co,node-name=scratch,read-zeroes=on",
            f"-serial file:{self.folder}/{self.name}.console",
            f"-qmp unix:{self.folder}/{self.name}.monitor,server=on,wait=off",
            f"-chardev socket,id=agent,path={self.folder}/{self.name}.agent,server=on,wait=off",
            "-device virtio-serial -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
        ]
        for network, link in zip(NETWORKS, links, strict=True):
            options.append(f"-netdev socket,id=to-{network},{link}")
        for slot, device in enumerate(devices, 1):
            options.append(
                f"-device pcie-root-port,id=port{slot},chassis={slot} -device {device},bus=port{slot}"
            )
        return ["qemu-system-x86_64", *shlex.split(" ".join(options))]

    def run(self, script, check=True, seconds=COMMAND_SECONDS):
        """Runs a shell script as root. Returns a CompletedProcess."""
        with self._agent(seconds) as ask:
            started = ask("guest-exec", {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True})
            deadline = time.monotonic() + seconds
            while not (ended := ask("guest-exec-status", started))["exited"]:
                assert time.monotonic() < deadline, f"{self.name}: timed out: {script}"
                time.sleep(0.5)
        stdout, stderr = (base64.b64decode(ended.get(key, "")).decode() for key in ("out-data", "err-data"))
        done = subprocess.CompletedProcess(script, ended.get("exitcode", -1), stdout.strip(), stderr)
        assert not (check and done.returncode), f"{self.name}: {script}: {stdout}{stderr}"
        return done

    def append(self, path, text):
        self.run(f"printf '%s\\n' {shlex.quote(text)} >>{path}")

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id").stdout

    def wait_for_boot(self):
        wait_until(self._agent_answers, f"{self.name} to boot", BOOT_SECONDS)
        self.run("systemctl is-system-running --wait || { systemctl --failed; exit 1; }")

    def set_link(self, nic, up):
        """As if its cable were pulled, or put back."""
        self._monitor("set_link", {"name": nic, "up": up})

    def inject_pcie_error(self, device, severity):
        command = f"pcie_aer_inject_error {device} {PCIE_ERRORS[severity]}"
        said = self._monitor("human-monitor-command", {"command-line": command})
        assert said.startswith("OK"), said

    def remove(self, device):
        """Hot-unplugs it. The kernel lets it go about 5 s later, and no reboot brings it back."""
        self._monitor("device_del", {"id": device})

    def _agent_answers(self):
        with suppress(TimeoutError), self._agent(seconds=10):
            return True
        return False

    @contextmanager
    def _agent(self, seconds):
        with _connected(self.folder / f"{self.name}.agent", seconds) as stream:
            # Answers to requests that timed out earlier may still be in the channel.
            token = secrets.randbits(31)
            answer = _ask(stream, "guest-sync", {"id": token})
            while answer != token:
                answer = _next_answer(stream)
            yield lambda command, arguments: _ask(stream, command, arguments)

    def _monitor(self, command, arguments):
        with _connected(self.folder / f"{self.name}.monitor", COMMAND_SECONDS) as stream:
            _ask(stream, "qmp_capabilities", {})
            return _ask(stream, command, arguments)


@contextmanager
def running_pair(image, folder):
    """The guests n1 and n2, booted."""
    ports = [_free_port() for _ in NETWORKS]
    guests, emulators = [Guest("n1", folder), Guest("n2", folder)], []
    try:
        for guest, role in zip(guests, ("listen", "connect"), strict=True):
            links = [f"{role}=127.0.0.1:{port}" for port in ports]
            emulators.append(subprocess.Popen(guest.qemu_command(image, links), stdin=subprocess.DEVNULL))
            wait_until((folder / f"{guest.name}.monitor").exists, "QEMU to start")
            guest.set_link("fabric", up=True)  # the monitor answers only once the networks listen
        for guest in guests:
            guest.wait_for_boot()
        yield guests
    finally:
        for emulator in emulators:
            emulator.kill()
            emulator.wait()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _connected(path, seconds):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        connection.connect(str(path))
        with connection.makefile("rw") as stream:
            yield stream


def _ask(stream, command, arguments):
    """QEMU's monitor and its guest agent both speak QMP: a line of JSON each way."""
    print(json.dumps({"execute": command, "arguments": arguments}), file=stream, flush=True)
    return _next_answer(stream)


def _next_answer(stream):
    for line in stream:
        message = json.loads(line)
        assert "error" not in message, message
        if "return" in message:  # greetings and events have none
            return message["return"]
    raise ConnectionError("QEMU has stopped")
