#!/bin/bash
# Builds the guests' kernel, initrd and disk in .vm/: Debian 12 with the wheel of this checkout.
# It needs root and debootstrap. The Debian tree is kept for the next run; delete .vm/ to start afresh.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv/bin/python}
tree=$PWD/.vm/debian
packages=(
    linux-image-amd64 systemd systemd-sysv udev dbus kmod qemu-guest-agent
    iproute2 iputils-ping procps pciutils nvme-cli python3-venv g++
    munge slurmctld slurmd slurm-client rdma-core ibverbs-providers perftest iperf3
)

in_tree() { PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root TMPDIR=/tmp chroot "$tree" "$@"; }

install_debian() {
    if [[ ! -e .vm/bootstrapped ]]; then
        rm -rf "$tree"
        debootstrap --variant=minbase --include=ca-certificates bookworm "$tree" >/dev/null
        touch .vm/bootstrapped
    fi
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$tree/usr/sbin/policy-rc.d" # apt starts no daemon
    cp --parents --dereference /etc/hosts /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt "$tree"
    if ! in_tree dpkg -s "${packages[@]}" >/dev/null 2>&1; then
        in_tree apt-get update -qq
        DEBIAN_FRONTEND=noninteractive in_tree apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
        in_tree apt-get clean
    fi
}

# The manual's first two commands. The tests run its third, `gpucheck install`, in each guest.
install_wheel() {
    rm -rf "$tree/srv/wheel"
    "$python" -m pip wheel -q --no-deps --wheel-dir "$tree/srv/wheel" .
    local wheel=("$tree"/srv/wheel/*.whl)
    [[ -d $tree/opt/gpucheck ]] || in_tree python3 -m venv /opt/gpucheck
    in_tree /opt/gpucheck/bin/pip uninstall -q -y slurm-gpucheck 2>/dev/null
    in_tree /opt/gpucheck/bin/pip install -q --no-cache-dir "${wheel[0]#"$tree"}"
}

configure() {
    cp -r --no-preserve=ownership tests/vm/files/. "$tree"
    rm "$tree/etc/resolv.conf"
    rm -rf "$tree/opt/simulated-cuda"
    cp -r tests/support/simulated_cuda "$tree/opt/simulated-cuda"
    in_tree /opt/gpucheck/bin/python - <tests/vm/simulate_gpu.py
    in_tree systemctl --quiet enable guest-hardware
    in_tree systemctl --quiet disable slurmctld slurmd iperf3 # the tests start what each guest needs
    in_tree id user >/dev/null 2>&1 || in_tree useradd --create-home user
    if [[ ! -e .vm/initrd ]]; then
        in_tree update-initramfs -u >/dev/null 2>&1
        cp "$tree/initrd.img" .vm/initrd
        cp "$tree/vmlinuz" .vm/kernel
    fi
}

((EUID == 0)) && command -v debootstrap >/dev/null || { echo "this needs root and debootstrap" >&2; exit 1; }
mkdir -p .vm
install_debian
install_wheel
configure
rm -f .vm/disk
mke2fs -q -t ext4 -d "$tree" .vm/disk 8G >/dev/null
