PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/has-product
	$(BIN)/rxcohort demo

test: .venv/has-tools
	scripts/build-horovod $(BIN)/python || [ -z "$$CI" ]
	$(BIN)/pytest

lint: .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-product
	$(BIN)/python scripts/write_reference.py

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rxcohort needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[local]'
	touch $@

.venv/has-tools: .venv/has-product
	$(BIN)/python -m pip install --quiet --editable '.[local,test]'
	touch $@
