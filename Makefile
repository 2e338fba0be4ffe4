BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-system lint test-install test-postgres mosquitto influxdb

# With no Mosquitto the demo still runs, over HTTP.
demo: $(READY)
	-@$(MAKE) -s mosquitto
	$(BIN)/pqcity demo $(ARGS)

test: lint mosquitto browser
	$(BIN)/pytest -q -n 3 --dist worksteal

# Real processes and a real browser, feature by feature.
test-system: $(READY) mosquitto influxdb browser node-tools
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'system and not optional'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports imports.toml --no-cache --no-logo
	$(BIN)/python scripts/check_sql.py

# Installs a built wheel and a git URL outside the checkout, and runs the demo from each.
test-install: $(READY) mosquitto
	$(BIN)/pytest -q -m optional tests/test_install.py

# The store's tests again on PostgreSQL, and then all that only PostgreSQL does.
STORE_TESTS := $(addprefix server/tests/test_,store.py refusals.py keys.py audit.py proofs.py restore.py ledger.py erasure.py)
STORE_TESTS += $(addprefix server/tests/test_,export_tables.py sensorthings_clients.py forward.py notices.py)
STORE_TESTS += $(addprefix server/tests/test_,series_rules.py one_answer.py health.py) cli/tests/test_server_books.py
test-postgres: $(READY) mosquitto
	scripts/need postgresql
	$(BIN)/pytest -q -n 2 --postgres $(STORE_TESTS)
	$(BIN)/pytest -q -n 2 -m optional $(wildcard tests/*postgres*.py */tests/*postgres*.py)

influxdb:
	@command -v influxd >/dev/null || scripts/need influxdb

mosquitto:
	@PATH="$$PATH:/usr/sbin" command -v mosquitto >/dev/null || scripts/need mosquitto

$(BIN)/pip:
	@command -v python3 >/dev/null || scripts/need python3
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pqcity needs Python 3.11 or later")'
	@python3 -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv
	python3 -m venv .venv

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

include $(wildcard */targets.mk)
