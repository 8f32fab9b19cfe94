PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda
export PATH := $(PATH):$(CURDIR)/.venv/tools/bin

.PHONY: install run lint test test-gpu test-long tools

install: .venv/installed

run: .venv/minimal
	bin/train apex/cartpole

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint tools
	$(BIN)/pytest -n 2 --dist worksteal

test-gpu: install
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE) $(PIECES)

test-long: install tools
	$(BIN)/pytest -m long -v --durations 0

tools: install
	scripts/install-tools.sh

.venv/minimal: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$$(grep '^torch==' constraints.txt)"
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed: .venv/minimal
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]' -e clients/python
	touch $@
