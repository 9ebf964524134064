PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests mostly wait for servers, so several files run at once. JOBS=0 runs them in one process.
# They run in their own order: xdist would leave the files of a few long tests for last.
JOBS ?= 2
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check

.PHONY: help demo test alerts e2e lint bench chaos manifests pins

help:
	@echo 'make demo       the whole story, on a real Kubernetes API and a real RabbitMQ'
	@echo 'make test       the tests; TESTS=tests/unit runs some of them'
	@echo 'make alerts     the alert rules, checked and tested (needs promtool)'
	@echo 'make e2e        the image and the install, on a real Kubernetes node (as root)'
	@echo 'make lint       ruff, mypy and the import contracts'
	@echo 'make bench      the benchmarks'
	@echo 'make chaos      the long fault-injection runs, on RabbitMQ and on Kafka'
	@echo 'make manifests  generate the CRDs and the Helm chart'
	@echo 'make pins       renew constraints.txt'

demo: $(VENV)/.sandbox
	@$(BIN)/poisonpolicy demo

test: $(VENV)/.dev
	$(BIN)/python -m tests.support.programs
	$(BIN)/python -m pytest --numprocesses=$(JOBS) --dist=loadfile --no-loadscope-reorder $(TESTS)

alerts: $(VENV)/.dev
	$(BIN)/python -m pytest tests/alerts

e2e: $(VENV)/.dev
	$(BIN)/python -m tests.node $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos
	$(BIN)/python -m tests.chaos --kafka

manifests: $(VENV)/.dev
	$(BIN)/python -m poisonpolicy.api.crd crds
	$(BIN)/python manifests/generate_chart.py

pins: | $(BIN)/pip
	$(INSTALL) --upgrade --upgrade-strategy eager --editable '.[sandbox,dev]'
	pins="$$(head -n 1 constraints.txt && $(BIN)/pip freeze --exclude-editable)" && echo "$$pins" > constraints.txt

$(VENV)/.sandbox: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[sandbox]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[sandbox,dev]'
	@touch $@ $(VENV)/.sandbox

# Debian and Ubuntu package ensurepip apart from Python. The machine's own pip does as well.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)' >&2; exit 1; }
	$(PYTHON) -m venv --without-pip $(VENV)
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 || \
		$(PYTHON) -m pip --python $(BIN)/python install pip 2>/dev/null || \
		{ echo 'Could not put pip in $(VENV): $(PYTHON) has no ensurepip. On Debian or Ubuntu: apt install python3-venv' >&2; exit 1; }
