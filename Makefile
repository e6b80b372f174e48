# Each target sets up what it needs in .venv, given only Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# For install-service. SERVICE_VENV is where the service's own copy of metewand is installed.
PREFIX ?= /usr/local
SERVICE_VENV ?= /opt/metewand

.PHONY: demo test lint clean soak bench bytecode install-service

# The demo has a daemon of its own, so it neither finds nor leaves anything.
demo: $(VENV)/installed
	@state=$$(mktemp -d); export METEWAND_STATE_DIR=$$state METEWAND_SOCKET=; \
	trap '$(BIN)/metewand daemon stop >/dev/null; rm -rf "$$state"' EXIT; \
	$(BIN)/metewand run examples/compression/metewand.yaml

test: $(VENV)/installed-test bytecode
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/installed bytecode
	$(BIN)/python -m benchmarks.soak

bench: $(VENV)/installed-bench bytecode
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed.growth

# As an installed copy has it. Under PYTHONDONTWRITEBYTECODE every process would compile afresh.
bytecode: $(BIN)/pip
	$(BIN)/python -m compileall -q metewand_daemon metewand_worker

# Only copies files, and keeps a configuration that is already there.
install-service:
	install -D -m 644 systemd/metewand.service "$(DESTDIR)$(PREFIX)/lib/systemd/system/metewand.service"
	install -D -m 644 systemd/user/metewand.service "$(DESTDIR)$(PREFIX)/lib/systemd/user/metewand.service"
	sed -i 's|/opt/metewand|$(SERVICE_VENV)|' "$(DESTDIR)$(PREFIX)"/lib/systemd/*/metewand.service
	install -D -m 644 systemd/metewand.sysusers "$(DESTDIR)$(PREFIX)/lib/sysusers.d/metewand.conf"
	test -e "$(DESTDIR)/etc/metewand/config.toml" || \
		install -D -m 644 systemd/config.toml "$(DESTDIR)/etc/metewand/config.toml"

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
