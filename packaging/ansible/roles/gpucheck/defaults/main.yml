# A .deb or .rpm from `make deb` or `make rpm`, or a wheel, on the machine that runs Ansible.
gpucheck_package: ""

# Extras for GPU nodes, such as [cuda13, torch]. pip fetches them on each node.
gpucheck_extras: []

# A config file on the machine that runs Ansible. With none, a new install gets one in observe mode.
gpucheck_config: ""

# Whether this host runs the sweeper. Of several, one acts and the others stand by.
gpucheck_sweeper: false
