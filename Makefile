PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# The tests start hundreds of processes, and each would compile roadtest again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format

demo: .venv/.base
	@$(BIN)/roadtest demo

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "roadtest needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	@touch $@ .venv/.base
