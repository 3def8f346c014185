PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli adapt models infer images

.PHONY: demo test lint types

demo: .venv/installed
	$(BIN)/uda demo

test: lint types
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy needs the folders as they are installed: under one `uda` namespace.
types: .venv/installed
	mkdir -p build/typecheck/uda
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typecheck/uda/$$package; done
	MYPYPATH=build/typecheck $(BIN)/mypy -p uda

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
