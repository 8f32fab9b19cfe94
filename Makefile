PYTHON ?= python3
BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/.venv/tools/bin

.PHONY: install run lint test test-long tools

install: .venv/installed

run: install
	bin/train apex/cartpole

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint tools
	$(BIN)/pytest -n 2 --dist worksteal

test-long: install tools
	$(BIN)/pytest -m long -v --durations 0

tools: install
	scripts/install-tools.sh

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$$(grep '^torch==' constraints.txt)"
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
