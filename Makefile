PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-spark lint docs bench coverage

demo: $(VENV)/.demo
	$(BIN)/python examples/fertility.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --tier quick $(ARGS)

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --tier slow $(ARGS)

# Needs Java 17.
test-spark: $(VENV)/.test-spark
	$(BIN)/python -m pytest -n 2 --spark marked $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python docs/check_types.py
	$(BIN)/lint-imports

docs: $(VENV)/.demo
	$(BIN)/python docs/reference.py > docs/reference.md
	$(BIN)/python docs/walkthrough.py > docs/walkthrough.md

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

coverage: $(VENV)/.bench
	$(BIN)/python -m benchmarks.coverage $(ARGS)
	$(BIN)/python -m benchmarks.questions

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package with the extra of that name.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
