PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli adapt models infer images
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo -n) env DEBIAN_FRONTEND=noninteractive

.PHONY: demo test lint types browser

demo: .venv/installed
	$(BIN)/uda demo

# Two workers with one thread of arithmetic each. OMP_NUM_THREADS would also take away the decoding threads under test.
test: lint types browser
	MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy needs the folders as they are installed: under one `uda` namespace.
types: .venv/installed
	mkdir -p build/typecheck/uda
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typecheck/uda/$$package; done
	MYPYPATH=build/typecheck $(BIN)/mypy -p uda

# The reports are tested in a real browser. Without one those tests are skipped, or fail if CI is set.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || test -n "$$UDA_TEST_BROWSER" \
		|| { $(AS_ROOT) apt-get update && $(AS_ROOT) apt-get install --yes --no-install-recommends chromium fonts-dejavu-core; } \
		|| echo "Could not install Chromium. Install it, or set UDA_TEST_BROWSER to the path of Chrome."

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
