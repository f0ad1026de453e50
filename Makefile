# Each target sets up the virtual environment first. For another Python or folder:
#   make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
# Further requirements to install. For the lowest versions: PINS="$(python3 .ci/lowest.py | xargs)"
PINS ?=
BIN := $(VENV)/bin
# The tests of a file stay in one process, where they share compiled programs.
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: demo test test-all lint bench grid gpu reproduce

demo: $(VENV)/.installed
	$(BIN)/gdlab run configs/quickstart.yaml

test: $(VENV)/.installed-test
	$(PYTEST) -m 'not slow'

test-all: $(VENV)/.installed-test
	$(PYTEST)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# For some rows only: make bench ROWS='1 4'
bench: $(VENV)/.installed-bench
	$(BIN)/python -m experiments.benchmarks $(ROWS)

# Installs JAX for CUDA and PyTorch. To try it on a CPU that has PyTorch already:
#   make gpu GPU_EXTRAS=test GPU_OPTIONS=--small
GPU_EXTRAS ?= test,gpubench
gpu: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$(GPU_EXTRAS)]' $(PINS)
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m experiments.benchmarks.gpu $(GPU_OPTIONS)

# For all cells: make grid GRID_OPTIONS=
GRID_OPTIONS ?= --quick
grid: $(VENV)/.installed
	$(BIN)/python -m experiments.benchmarks.grid $(GRID_OPTIONS)

reproduce: $(VENV)/.installed
	$(BIN)/python -m experiments.reproduce

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gdlab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable . $(PINS)
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]' $(PINS)
	@touch $@ $(VENV)/.installed
