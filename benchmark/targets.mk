.PHONY: results instructions performance test-bench openssl

OPENSSL ?= build/openssl/bin/openssl
RESULTS ?= results
BENCH_SECONDS ?= 2
BENCH_LARGEST ?= 16GB

openssl: $(OPENSSL)

build/openssl/bin/openssl:
	@command -v micromamba >/dev/null || { echo 'Install micromamba, or name an OpenSSL 3.5 program with OPENSSL=PATH.' >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/build/openssl -c conda-forge 'openssl=3.5'

# Measures every back end on this machine, which should be idle, and replaces the report in
# $(RESULTS), but for its instruction counts. With RESUME=1 it goes on with a run that was cut short.
results: native lab $(if $(filter build/%,$(OPENSSL)),$(OPENSSL))
	scripts/need mosquitto
	$(if $(RESUME),,rm -rf build/results)
	$(BIN)/pqcity bench all --out build/results --seconds $(BENCH_SECONDS) --largest $(BENCH_LARGEST) --openssl $(OPENSSL)
	rm -f $(RESULTS)/machines.csv
	$(BIN)/pqcity bench report build/results --out $(RESULTS)

# Counts instructions on the ARM builds, into $(RESULTS)/instructions.csv. Load does not matter.
# It takes about half an hour; ALGORITHMS=ML-KEM,ML-DSA counts only those again.
instructions: native-arm64 native-armhf
	scripts/need qemu-user gcc libc6-dev
	gcc -O2 -shared -fPIC -o build/count.so benchmark/qemu/count.c
	$(BIN)/pytest -q -m optional benchmark/qemu
	$(BIN)/python -m pqcity_bench.studies.instructions build $(RESULTS) $(ALGORITHMS)

# The figures of docs/performance.md. TELEGRAF=PROGRAM adds those beside your Telegraf.
performance: native
	scripts/need mosquitto
	$(BIN)/pqcity bench pipeline $(if $(TELEGRAF),--telegraf $(TELEGRAF))

test-bench: $(READY) $(if $(filter build/%,$(OPENSSL)),$(OPENSSL))
	scripts/need mosquitto
	OPENSSL=$(OPENSSL) $(BIN)/pytest -q -m optional benchmark/tests --ignore-glob "*postgres*"
