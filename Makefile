# Every target installs what it needs into .venv. Python 3.14 or newer is the only requirement.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-browser test-compose test-nodes test-neighbours test-chart dist fuzz simulate chaos bench

demo: .venv/local.stamp
	$(BIN)/nodelife demo

# Files run in the order of their names, so that the long fault run is not left for last.
test: .venv/dev.stamp
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder \
		--ignore tests/browser --ignore tests/chart --ignore tests/compose --ignore tests/nodes $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: .venv/dev.stamp
	$(BIN)/pytest tests/browser $(ARGS)

test-compose: .venv/dev.stamp
	$(BIN)/python -m tests.compose $(ARGS)

test-nodes: .venv/dev.stamp
	$(BIN)/python -m tests.nodes $(ARGS)

test-neighbours: .venv/dev.stamp
	$(BIN)/python -m tests.neighbours $(ARGS)

test-chart: .venv/dev.stamp
	$(BIN)/python -m tests.chart $(ARGS)

dist: .venv/local.stamp
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .
	"$$($(BIN)/python -c 'from nodelife.local.binaries import programs; print(programs("helm")["helm"])')" \
		package deploy/helm/nodelife --destination dist

fuzz: .venv/fuzz.stamp
	$(BIN)/python -m tests.fuzz $(ARGS)

simulate: .venv/dev.stamp
	$(BIN)/python -m tests.simulation $(ARGS)

chaos: .venv/dev.stamp
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

.venv/%.stamp: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "nodelife needs Python 3.14 or newer; set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
