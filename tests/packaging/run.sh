#!/bin/bash
# `make test-packages`: the rpm lists the deb's files, and in a clean Debian 12 tree the Ansible role installs
# the deb, which then gates a job on a private Slurm with a simulated GPU node.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} != --inside ]]; then
    deb=$(ls -t dist/*.deb | head -1) rpm=$(ls -t dist/*.rpm | head -1)
    diff <(dpkg-deb --fsys-tarfile "$deb" | tar -t | grep -v '/$' | cut -c2- | sort) \
        <(rpm -qp --queryformat '[%{FILEMODES:perms} %{FILENAMES}\n]' "$rpm" | grep -v ^d | cut -d' ' -f2- | sort)
    echo "The deb and the rpm list the same files."
    export DEBIAN_TREES=$PWD/build/clean
    rm -rf "$DEBIAN_TREES"
    tests/support/on-debian.sh bookworm true
    cp "$deb" "$DEBIAN_TREES/bookworm/root/gpucheck.deb"
    exec tests/support/on-debian.sh bookworm tests/packaging/run.sh --inside
fi

export DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8
apt-get update -qq
apt-get install -qq --no-install-recommends ansible-core python3-apt xz-utils >/dev/null
echo '[{hosts: localhost, roles: [gpucheck]}]' >/root/site.yml
play() {
    ANSIBLE_ROLES_PATH=packaging/ansible/roles ansible-playbook -c local -i localhost, /root/site.yml \
        -e gpucheck_package=/root/gpucheck.deb "$@" </dev/null 2>&1 | tee /root/play.log | tail -2
}
play
grep -x 'mode = "observe"' /etc/slurm-gpucheck/config.toml
echo 'mdoe = "enforce"' >/root/config.toml
if play -e gpucheck_config=/root/config.toml; then echo "A bad config was copied." >&2; exit 1; fi
echo 'mode = "enforce"' >/root/config.toml
play -e gpucheck_config=/root/config.toml
play -e gpucheck_config=/root/config.toml
grep -q 'changed=0' /root/play.log

apt-get install -qq --no-install-recommends slurmctld slurmd slurm-client munge iproute2 procps gcc libc6-dev >/dev/null
/opt/gpucheck/bin/python -I tests/packaging/gate_a_job.py
dpkg --remove slurm-gpucheck
[[ ! -e /opt/gpucheck ]]
/etc/slurm-gpucheck/hooks/prolog 2>/dev/null
echo "With the package removed, its prolog lets jobs run."
