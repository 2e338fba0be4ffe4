.PHONY: native test-rust fuzz verify-protocol libcoap

# Every build shares one folder, even that of a copy of the checkout, so each crate compiles once.
export CARGO_TARGET_DIR ?= $(CURDIR)/target

# The compiled core, built into the checkout.
native: | $(BIN)/pip
	@$(BIN)/python packaging/core/build.py --is-built || { scripts/need-rust && \
	  echo 'Compiling the core. The first time takes a few minutes.' && $(BIN)/python packaging/core/build.py; }

# Needs rustfmt and clippy. --release reuses what `native` compiled.
test-rust: native
	cargo fmt --all --check
	cargo fmt --manifest-path pqclean/lab/Cargo.toml --check
	cargo clippy --release --locked --all-targets -- -D warnings
	cargo test --release --locked

FUZZ ?= server node updates datagrams tokens proofs observations messages csv_log
FUZZ_SECONDS ?= 600

# Stops at the first finding, which it leaves in tests/fuzz/findings/ for `make test` to replay.
fuzz: $(READY)
	$(BIN)/pip install -q 'atheris>=3'
	for target in $(FUZZ); do PYTHONPATH=tests $(BIN)/python -m fuzz.run $$target $(FUZZ_SECONDS) || exit 1; done

VERIFPAL ?= build/verifpal/bin/verifpal

# Verifpal is under the GPL. It is only run, and is no part of the product.
build/verifpal/bin/verifpal:
	@command -v cargo >/dev/null || { echo 'Install Rust, or name a Verifpal 1.6.7 program with VERIFPAL=PATH.' >&2; exit 1; }
	cargo install --quiet --locked --ignore-rust-version --root build/verifpal verifpal@1.6.7

# Searches the models in core/models for attacks, and their weakened copies for the known ones.
verify-protocol: $(READY) $(if $(filter build/%,$(VERIFPAL)),$(VERIFPAL))
	VERIFPAL=$(VERIFPAL) $(BIN)/pytest -q -m optional core/tests/test_models.py

# The independent client in the tests of CoAP.
test-system: libcoap
libcoap:
	-@scripts/need libcoap3-bin
