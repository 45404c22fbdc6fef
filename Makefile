PYTHON ?= python3
SEEDS ?= 1-100
# More than the cores, since a test in the sandbox spends much of its time waiting. One begins with the other tests.
WORKERS ?= 5
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Container images often set it, and every run would then compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-fast faults lint lock

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Joiner needs Python 3.11 or later: make PYTHON=python3.11")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { echo "Python has no venv module. On Debian or Ubuntu: apt-get install python3-venv"; exit 1; }
	$(BIN)/pip install --quiet --constraint requirements.lock uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	@touch $@

demo: setup
	$(BIN)/joiner demo

test: setup
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --durations 10

test-fast: setup
	$(BIN)/pytest -m "not slow" --numprocesses 2

faults: setup
	$(BIN)/python -m tests.faults $(SEEDS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 --extra dev pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.13 --python-platform aarch64-manylinux_2_34 --constraint requirements.lock stacks/joiner_stacks/layer.in -o stacks/joiner_stacks/layer.lock
