# The tests need POT, whose wheels stop at the version in .python-version. The package also runs on later ones.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin

.PHONY: demo test lint wheel bench gpu

demo: .venv/.package
	$(BIN)/jaxfront demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/.dev
	$(BIN)/python .ci/check_wheel.py python3.15

bench: .venv/.bench
	$(BIN)/python -m bench $(SUITES)

gpu: .venv/.dev .venv/.gpu
	$(BIN)/pytest -q -n 8
	$(BIN)/python -m bench gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
