#!/bin/bash
# on-debian.sh SUITE COMMAND...
#
# Runs a command in a copy of this checkout, inside a tree of another Debian release, for its Slurm:
# trixie has 24.11, and forky the newest. It needs root and debootstrap. The tree stays in .debian/
# (or in $DEBIAN_TREES) for the next run; nothing else of the host is changed.
set -euo pipefail
cd "$(dirname "$0")/../.."
suite=${1:?give a Debian suite, such as trixie}
shift
tree=${DEBIAN_TREES:-$PWD/.debian}/$suite

if [[ ${1:-} == --inside ]]; then
    shift
    mount --bind "$tree" "$tree"
    for folder in dev sys; do mount --rbind "/$folder" "$tree/$folder"; done
    mount -t proc proc "$tree/proc"
    cd "$tree"
    pivot_root . mnt # not chroot, in which the tests could make no namespaces of their own
    umount --lazy /mnt
    cd /checkout
    PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root "$@"
    exit
fi

((EUID == 0)) && command -v debootstrap >/dev/null || { echo "this needs root and debootstrap" >&2; exit 1; }
if [[ ! -d $tree/checkout ]]; then
    # All recent suites share the script named sid, and an older debootstrap knows them by no other name.
    mkdir -p "$tree"
    debootstrap --variant=minbase --include=ca-certificates,make,python3-venv \
        "$suite" "$tree" http://deb.debian.org/debian sid >/dev/null
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$tree/usr/sbin/policy-rc.d" # apt starts no daemon
    mkdir "$tree/checkout"
fi
cp --parents --dereference /etc/hosts /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt "$tree"
find "$tree/checkout" -mindepth 1 -maxdepth 1 ! -name .venv -exec rm -rf {} +
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$tree/checkout"
exec unshare --mount --pid --fork --kill-child tests/support/on-debian.sh "$suite" --inside "$@"
