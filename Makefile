PYTHON ?= python3
BIN := .venv/bin
# The tests run these for real. Without them, or without root, the tests that need them are skipped.
PACKAGES := slurmctld slurmd slurm-client libslurm-dev munge iproute2 iputils-ping procps iperf3 fio \
	g++ chromium chromium-driver prometheus
LOOP_PACKAGES := slurmctld slurmd slurm-client munge iproute2 iputils-ping procps iperf3 g++
ACCOUNTING_PACKAGES := slurmdbd slurm-wlm-mysql-plugin mariadb-server
LOOP_TESTS ?= tests/slurm tests/sweeper tests/setup/test_doctor.py

.PHONY: demo test test-slow lint docs benchmarks packages test-slurm-24.11
.PHONY: test-loop test-slurm-newest test-slurmdbd

demo: .venv/.installed
	@$(BIN)/gpucheck demo

test: .venv/.installed-dev packages
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not alone and not slow"
	$(BIN)/pytest -q -m "alone and not slow"

test-slow: .venv/.installed-dev packages
	$(BIN)/pytest -q -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/python docs/generate.py

benchmarks: .venv/.installed-dev packages
	for name in prolog planner sweeper review; do $(BIN)/python -m benchmarks.$$name || exit; done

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
	$(BIN)/pytest -q -n 2 -m slurm $(LOOP_TESTS)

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
