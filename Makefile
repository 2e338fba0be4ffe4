BIN := .venv/bin
READY := .venv/.ready

$(READY): pyproject.toml
	python3 -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv
	test -x $(BIN)/python || python3 -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

include $(wildcard */targets.mk)
