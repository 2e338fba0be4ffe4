BIN := .venv/bin
READY := .venv/.ready native web

.PHONY: demo demo-python demo-core test test-system lint test-install test-postgres mosquitto influxdb

# pip and apt wait on the network while the core compiles.
demo: $(BIN)/pip
	@$(MAKE) -s -j2 demo-core demo-python
	$(BIN)/pqcity demo $(ARGS)

# With no Mosquitto the demo still runs, over HTTP, and with no core on the Python reference.
# pip has built the pages' scripts, so `web` has work only when their sources have changed since.
demo-python: .venv/.installed
	@$(MAKE) -s mosquitto || echo 'Going on without Mosquitto.'
	@$(MAKE) -s web || echo 'Going on without building the map and the charts.'
demo-core:
	@[ "$$PQCITY_NATIVE" = 0 ] || $(MAKE) -s native || echo 'Going on without the compiled core.'

# All on the compiled core, and then what the core takes over again on the Python reference.
REFERENCE_TESTS := tests/test_delivery.py tests/test_evidence.py server/tests/test_store.py server/tests/test_refusals.py \
	server/tests/test_lean_rows_on_sqlite_and_postgres.py
test: $(READY) lint mosquitto browser
	$(BIN)/pytest -q -n 3 --dist worksteal
	PQCITY_NATIVE=0 $(BIN)/pytest -q -n 3 --dist worksteal $(REFERENCE_TESTS)

# Real processes and a real browser, feature by feature, and the slower of the other tests.
test-system: $(READY) mosquitto influxdb browser node-tools
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'system and not optional'

lint: .venv/.ready lint-web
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
STORE_TESTS += $(addprefix server/tests/test_,series_rules.py one_answer.py) cli/tests/test_server_books.py
STORE_TESTS += $(addprefix server/tests/test_,exceedances.py mutes.py monthly_report.py windows.py)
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

# `native` compiles the core, which pip would do in silence.
.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing pqcity's Python libraries."
	PQCITY_NATIVE=0 $(BIN)/pip install -q -e .
	@touch $@

.venv/.ready: pyproject.toml | $(BIN)/pip
	PQCITY_NATIVE=0 $(BIN)/pip install -q -e '.[dev]'
	@touch .venv/.installed $@

include $(wildcard */targets.mk)
