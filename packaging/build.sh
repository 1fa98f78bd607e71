#!/bin/bash
# build.sh deb|rpm
#
# Builds a package in dist/. Both hold the same files: a virtual environment in /opt/gpucheck, on this
# system's own Python, with slurm-gpucheck and its dependencies.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
format=${1:?give deb or rpm}
python=${SYSTEM_PYTHON:-/usr/bin/python3}
root=$PWD/build/package
venv=$root/opt/gpucheck
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' slurm_gpucheck/__init__.py)
minor=$("$python" -c 'import sys; print(sys.version_info.minor)')

stage() {
    rm -rf "$root"
    "$python" -m venv "$venv"
    "$venv/bin/pip" install --quiet --no-compile .
    rm -f "$venv"/bin/[Aa]ctivate* "$venv"/lib/*/site-packages/*.dist-info/direct_url.json
    find "$venv" -name __pycache__ -prune -exec rm -r {} +
    grep -lF "$root" "$venv"/bin/* "$venv/pyvenv.cfg" | xargs sed -i "s|$root||g"
    install -D -m 644 LICENSE "$root/usr/share/doc/slurm-gpucheck/copyright"
}

fill() {
    sed -e "s|@VERSION@|$version|g" -e "s|@PYTHON@|3.$minor|g" -e "s|@NEXT_PYTHON@|3.$((minor + 1))|g" "$1"
}

build_deb() {
    local architecture
    architecture=$(dpkg --print-architecture)
    mkdir "$root/DEBIAN"
    fill packaging/control | sed "s|@ARCHITECTURE@|$architecture|" >"$root/DEBIAN/control"
    install packaging/after-install.sh "$root/DEBIAN/postinst"
    install packaging/before-removal.sh "$root/DEBIAN/prerm"
    dpkg-deb --root-owner-group -Zgzip --build "$root" "dist/slurm-gpucheck_${version}_$architecture.deb"
}

build_rpm() {
    fill packaging/slurm-gpucheck.spec >build/slurm-gpucheck.spec
    rpmbuild --quiet -bb build/slurm-gpucheck.spec --define "_topdir $PWD/build/rpm" \
        --define "_sourcedir $PWD/packaging" --define "_rpmdir $PWD/dist" --define "staged $root" \
        --define "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm"
}

stage
mkdir -p dist
"build_$format"
