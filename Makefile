# Every target does its own set-up. Python 3.11 or later, Git and make are all that is needed.
PYTHON ?= python3
BIN := .venv/bin
PROFILE ?=
FAULTS ?= 1000

.PHONY: test demo lint bench chaos small-model

test: .venv/.dev
	$(BIN)/pytest -n auto

demo: .venv/.installed
	$(BIN)/cortexfs demo $(if $(PROFILE),--profile $(PROFILE))

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m tests.bench
	$(BIN)/python -m tests.bench.scale

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos --faults $(FAULTS) --seed 1

small-model: .venv/.dev
	$(BIN)/python -m tests.small_model

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
