#!/bin/sh
# Run by dpkg and by rpm. It writes the hooks and, on a first install, the config.
set -e
/opt/gpucheck/bin/python -m compileall -qq /opt/gpucheck/lib || true
/opt/gpucheck/bin/gpucheck install
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart gpucheck-sweeper
fi
