PYTHON ?= python3
BIN := .venv/bin
# The workers use the cores, and libraries' own threads would only wait for them.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-browser lint benchmark

run: .venv/.run
	$(BIN)/forest-audit $(ARGS)

test: .venv/.dev
	$(PYTEST) --ignore tests/browser $(ARGS)

test-browser: .venv/.dev
	$(PYTEST) tests/browser $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.benchmark
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.run: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.benchmark: .venv/.%: .venv/.run
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
