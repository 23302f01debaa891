PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo test test-slow lint docs bench

demo: .venv/.product
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest -n 4 --dist worksteal -m "not slow" $(ARGS)

test-slow: .venv/.test
	$(BIN)/python -m pytest -n 4 --dist worksteal -m slow $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/zensical build --strict --clean

bench: .venv/.test .tools/peers/.installed
	$(BIN)/python -m benchmarks --peers .tools/peers $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) . && touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test]' && touch $@

.venv/.lint: .venv/.test
	$(INSTALL) '.[lint]' && touch $@

.venv/.docs: .venv/.product
	$(INSTALL) '.[docs]' && touch $@

.tools/peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/python -m pip install --quiet -r $< && touch $@
