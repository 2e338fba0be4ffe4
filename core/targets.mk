.PHONY: fuzz

FUZZ ?= server node tokens proofs observations messages csv_log
FUZZ_SECONDS ?= 600

# Stops at the first finding, which it leaves in tests/fuzz/findings/ for `make test` to replay.
fuzz: $(READY)
	$(BIN)/pip install -q 'atheris>=3'
	for target in $(FUZZ); do PYTHONPATH=tests $(BIN)/python -m fuzz.run $$target $(FUZZ_SECONDS) || exit 1; done
