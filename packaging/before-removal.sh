#!/bin/sh
# Run by dpkg with "remove" and by rpm with 0, unless this is an upgrade. The hooks stay, since Slurm drains
# a node whose prolog is missing: with no program behind them they let jobs run. The config and state stay too.
case $1 in remove | 0) ;; *) exit 0 ;; esac
if [ -d /run/systemd/system ]; then
    systemctl disable --now gpucheck-sweeper || true
fi
rm -f /usr/local/bin/gpucheck /etc/systemd/system/gpucheck-sweeper.service
find /opt/gpucheck -name __pycache__ -prune -exec rm -r {} +
