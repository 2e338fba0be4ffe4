.PHONY: results test-bench openssl

OPENSSL ?= build/openssl/bin/openssl
RESULTS ?= results
BENCH_SECONDS ?= 0.8
BENCH_LARGEST ?= 16GB

openssl: $(OPENSSL)

build/openssl/bin/openssl:
	@command -v micromamba >/dev/null || { echo 'Install micromamba, or name an OpenSSL 3.5 program with OPENSSL=PATH.' >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/build/openssl -c conda-forge 'openssl=3.5'

# Measures this machine, which should be idle, and replaces the report in $(RESULTS).
# With RESUME=1 it goes on with a run that was cut short.
results: $(READY) $(if $(filter build/%,$(OPENSSL)),$(OPENSSL))
	scripts/need mosquitto
	$(if $(RESUME),,rm -rf build/results)
	$(BIN)/pqcity bench all --out build/results --seconds $(BENCH_SECONDS) --largest $(BENCH_LARGEST) --openssl $(OPENSSL)
	rm -f $(RESULTS)/machines.csv
	$(BIN)/pqcity bench report build/results --out $(RESULTS)

test-bench: $(READY) $(if $(filter build/%,$(OPENSSL)),$(OPENSSL))
	scripts/need mosquitto
	OPENSSL=$(OPENSSL) $(BIN)/pytest -q -m optional benchmark/tests --ignore-glob "*postgres*"
