# Each target sets up what it needs in .venv, given only Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint clean

# The demo has a daemon of its own, so it neither finds nor leaves anything.
demo: $(VENV)/installed
	@state=$$(mktemp -d); export METEWAND_STATE_DIR=$$state METEWAND_SOCKET=; \
	trap '$(BIN)/metewand daemon stop >/dev/null; rm -rf "$$state"' EXIT; \
	$(BIN)/metewand run --manifest examples/compression/metewand.yaml

test: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/installed
