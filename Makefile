PYTHON ?= python3
BIN := .venv/bin
FOLDERS := $(shell find core cli adapt models infer images -type d ! -name __pycache__)

.PHONY: demo test test-lowest lint types

demo: .venv/linked
	$(BIN)/uda demo

# Two workers with one thread of arithmetic each. OMP_NUM_THREADS would also take away the decoding threads under test.
# Pages are tested in Chromium or Chrome. Without one those tests are skipped, or fail if CI is set.
test: lint types
	MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests, with every dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv build/lowest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > build/lowest/versions.txt
	build/lowest/bin/pip install --constraint build/lowest/versions.txt ".[dev]"
	MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 build/lowest/bin/pytest --numprocesses 2 --dist loadfile

lint: .venv/linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/linked
	$(BIN)/mypy -p uda

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@ .venv/linked

# The editable install has a link for each file, so it is renewed when a folder's listing changes.
.venv/linked: $(FOLDERS) | .venv/installed
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
