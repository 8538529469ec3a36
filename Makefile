# Each target builds what it needs in .venv. PYTHON picks the interpreter, 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-slow test-all test-bounds test-lowest lint bench race

demo: $(VENV)/demo.installed
	$(BIN)/python examples/digits.py build/digits.csv
	$(BIN)/streammetrics report build/digits.csv --confused 5

# The site, at build/docs/index.html. A warning fails the build.
docs: $(VENV)/docs.installed
	rm -rf build/docs build/docs-source build/docs-trees
	mkdir -p build/docs-source
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site --doctree-dir build/docs-trees build/docs-source build/docs

test: $(VENV)/test.installed
	$(BIN)/pytest -q -n auto -m "not slow and not full" $(ARGS)

test-slow: $(VENV)/test.installed
	$(BIN)/python -m compileall -q streammetrics  # once, and not in each command that a test starts
	$(BIN)/pytest -q -n auto -m "slow and not full" $(ARGS)

# Also needs the programs that .ci/run installs, on the PATH.
test-all: $(VENV)/test-all.installed
	$(BIN)/pytest -q $(ARGS)

# Numba's cache does not record this setting, so the run has a cache of its own.
test-bounds: $(VENV)/test.installed
	$(BIN)/python -m compileall -q streammetrics
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(abspath build/bounds) $(BIN)/pytest -q -n auto -m "not full" $(ARGS)

# The quick tests again, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: build/lowest/test.installed
	NUMBA_CACHE_DIR=$(abspath build/lowest/numba) build/lowest/bin/pytest -q -n auto -m "not slow and not full" $(ARGS)

build/lowest/test.installed: pyproject.toml
	$(PYTHON) -m venv build/lowest
	grep -oE '"[a-z0-9-]+(\[[a-z,-]+\])?>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > build/lowest/floors.txt
	build/lowest/bin/python -m pip install --quiet --constraint build/lowest/floors.txt --editable ".[test]"
	touch $@

lint: $(VENV)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.installed
	$(BIN)/pytest -q benchmarks $(ARGS)

# The working tree against a commit, as in: make race COMMIT=main~3 ARGS="-k csv"
race: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks.against $(or $(COMMIT),HEAD) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# pip would compile on one core, and the packages' own tests too. Like pip, this passes over files that do not compile.
$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	$(BIN)/python -W ignore -m compileall -qq -j0 -x 'site-packages/.*/tests/' $(VENV)/lib || true
	touch $@
