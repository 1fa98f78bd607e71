PYTHON ?= python3
BIN := .venv/bin
# The tests run these for real. Without them, or without root, the tests that need them are skipped.
PACKAGES := slurmctld slurmd slurm-client libslurm-dev munge iproute2 iputils-ping procps iperf3 fio \
	g++ chromium chromium-driver prometheus
LOOP_PACKAGES := slurmctld slurmd slurm-client munge iproute2 iputils-ping procps iperf3 g++
ACCOUNTING_PACKAGES := slurmdbd slurm-wlm-mysql-plugin mariadb-server
LOOP_TESTS ?= tests/slurm tests/sweeper tests/setup/test_doctor.py tests/jobs/ended
VM_PACKAGES := debootstrap e2fsprogs qemu-system-x86
OLDEST_PYTHON ?= python3.10
LOWEST_TESTS ?= -m "not slow"

.PHONY: demo test test-slow mutations lint docs benchmarks packages test-slurm-24.11
.PHONY: test-loop test-slurm-newest test-slurmdbd test-vm test-lowest deb rpm test-packages

demo: .venv/.installed
	@$(BIN)/gpucheck demo

test: .venv/.installed-dev packages
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not alone and not slow"
	$(BIN)/pytest -q -m "alone and not slow"

test-slow: .venv/.installed-dev packages
	$(BIN)/pytest -q -n 4 --dist worksteal -m "slow and not alone"
	$(BIN)/pytest -q -m "slow and alone"

mutations: .venv/.installed-dev packages
	$(BIN)/python tests/mutations/run.py $(GUARDS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/python docs/generate.py

benchmarks: .venv/.installed-dev packages
	for name in prolog planner sweeper review stats report history job_log live_job; do $(BIN)/python -m benchmarks.$$name || exit; done

test-slurm-24.11:
	tests/support/on-debian.sh trixie sh -c 'make packages && slurmd -V | grep " 24\.11" && make test'

test-slurm-newest:
	tests/support/on-debian.sh forky make test-loop PACKAGES="$(LOOP_PACKAGES)"

test-slurmdbd:
	tests/support/on-debian.sh trixie make test-loop PACKAGES="$(LOOP_PACKAGES) $(ACCOUNTING_PACKAGES)"

# The tests that depend on Slurm's release and on a site's limits, the slow ones too.
test-loop: .venv/.installed packages
	$(BIN)/pip install -q hypothesis pytest pytest-timeout pytest-xdist
	slurmd -V
	$(BIN)/pytest -q -n 4 --dist worksteal -m slurm $(LOOP_TESTS)

deb rpm:
	packaging/build.sh $@

test-packages:
	$(MAKE) packages PACKAGES="debootstrap python3-venv rpm"
	$(MAKE) deb rpm
	tests/packaging/run.sh

test-vm: .venv/.installed-dev
	$(MAKE) packages PACKAGES="$(VM_PACKAGES)"
	tests/vm/build-image.sh
	GPUCHECK_VM_IMAGE=.vm $(BIN)/pytest -v tests/vm

# uv, unlike pip, can choose the lowest version that pyproject.toml allows of each dependency.
test-lowest: packages
	$(OLDEST_PYTHON) -m venv --clear build/lowest
	build/lowest/bin/pip install -q uv
	build/lowest/bin/uv pip install -q --python build/lowest --resolution lowest-direct -e ".[torch]"
	build/lowest/bin/uv pip install -q --python build/lowest build hypothesis pytest pytest-timeout selenium
	build/lowest/bin/pytest -q $(LOWEST_TESTS)

packages:
	@if dpkg -s $(PACKAGES) >/dev/null 2>&1; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(PACKAGES) >/dev/null; \
	else echo "Tests on real Slurm need root and: $(PACKAGES)"; fi

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
