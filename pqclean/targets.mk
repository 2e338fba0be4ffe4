# The optional back ends. Only these targets need Rust, Java or qemu.
.PHONY: native native-arm64 native-armhf lab wheel-native wheel-lab test-lab test-vectors test-native-arm

BCPROV := bcprov-jdk18on:1.87
BCPROV_SHA256 := 12d2d3dd82a9ec15e92ec7c7943ee64f6097c6dc12c07e984f1693b77565b9aa
BRIDGE := $(BIN)/../share/pqcity/bouncycastle

$(BIN)/maturin: | $(BIN)/pip
	$(BIN)/pip install -q 'maturin>=1.9.4,<2'

wheel-lab: TOOLS := cmake libclang-dev
wheel-native wheel-lab: wheel-%: $(BIN)/maturin
	@command -v cargo >/dev/null || { echo 'Install Rust 1.85 or later (rustup.rs), then try again.' >&2; exit 1; }
	scripts/need gcc libc6-dev $(TOOLS)
	rm -rf build/wheels/$*
	$(BIN)/maturin build --release -m pqclean/$*/Cargo.toml -i $(BIN)/python -o build/wheels/$*

lab: $(BRIDGE)/Bridge.class
native lab: %: $(READY) wheel-%
	$(BIN)/pip install -q --force-reinstall --no-index build/wheels/$*/*.whl

$(BRIDGE)/Bridge.class: pqclean/java/Bridge.java | $(READY)
	command -v javac >/dev/null || scripts/need default-jdk-headless
	command -v mvn >/dev/null || scripts/need maven
	mvn -q -B dependency:copy -Dartifact=org.bouncycastle:$(BCPROV) -Dmdep.stripVersion -DoutputDirectory=$(BRIDGE)
	echo '$(BCPROV_SHA256)  $(BRIDGE)/bcprov-jdk18on.jar' | sha256sum --check --quiet
	javac --release 17 -cp $(BRIDGE)/bcprov-jdk18on.jar -d $(BRIDGE) $<

# Every algorithm on every back end, the slow sets included.
test-lab: native lab
	$(BIN)/pytest -q -n auto -m '' pqclean/tests --ignore pqclean/tests/test_arm.py

# Wycheproof's vectors alone, which need no lab. `test-lab` includes them.
test-vectors: native
	$(BIN)/pytest -q -m '' pqclean/tests/test_wycheproof.py

native-arm64 native-armhf: native-%: $(READY) $(BIN)/maturin
	pqclean/native/cross-build $*

test-native-arm: $(READY) $(BIN)/maturin
	scripts/need qemu-user-static mmdebstrap debian-archive-keyring \
	  gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
	$(MAKE) -j2 native-arm64 native-armhf
	$(BIN)/pytest -q -n 2 -m '' pqclean/tests/test_arm.py
