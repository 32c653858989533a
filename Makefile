# Each target sets up what it needs in .venv. Choose the Python with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --dist loadgroup --maxprocesses 8

.PHONY: demo test lint slow-test docs bench

demo: .venv/has-demo
	@echo "mypy reads examples/mistakes/quickstart.py, and finds a fault without running it:"
	@$(BIN)/mypy --pretty --allow-untyped-defs --allow-untyped-calls examples/mistakes/quickstart.py; test $$? -eq 1
	@echo; echo "examples/quickstart.py mends it, and trains:"
	@$(BIN)/mypy examples/quickstart.py
	@$(BIN)/python examples/quickstart.py

test: lint
	$(PYTEST)

lint: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict

slow-test: .venv/has-slow-test
	$(PYTEST) -m slow

docs: .venv/has-docs
	$(BIN)/mkdocs build

bench: .venv/has-bench
	$(BIN)/python -m benchmarks

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
