# The optional back ends. Only these targets need Rust, Java or qemu.
.PHONY: native native-arm64 native-armhf lab test-lab test-native-arm

BCPROV := bcprov-jdk18on:1.87
BCPROV_SHA256 := 12d2d3dd82a9ec15e92ec7c7943ee64f6097c6dc12c07e984f1693b77565b9aa
BRIDGE := $(BIN)/../share/pqcity/bouncycastle

$(BIN)/maturin: | $(READY)
	$(BIN)/pip install -q 'maturin>=1.9.4,<2'

# $(call wheel,NAME) builds pqclean/NAME into build/wheels/NAME and installs it.
define wheel
	@command -v cargo >/dev/null || { echo 'Install Rust 1.85 or later (rustup.rs), then try again.' >&2; exit 1; }
	rm -rf build/wheels/$(1)
	$(BIN)/maturin build --release -m pqclean/$(1)/Cargo.toml -i $(BIN)/python -o build/wheels/$(1)
	$(BIN)/pip install -q --force-reinstall --no-index build/wheels/$(1)/*.whl
endef

native: $(BIN)/maturin
	scripts/need gcc libc6-dev
	$(call wheel,native)

lab: $(BIN)/maturin $(BRIDGE)/Bridge.class
	scripts/need gcc libc6-dev cmake libclang-dev
	$(call wheel,lab)

$(BRIDGE)/Bridge.class: pqclean/java/Bridge.java | $(READY)
	command -v javac >/dev/null || scripts/need default-jdk-headless
	command -v mvn >/dev/null || scripts/need maven
	mvn -q -B dependency:copy -Dartifact=org.bouncycastle:$(BCPROV) -Dmdep.stripVersion -DoutputDirectory=$(BRIDGE)
	echo '$(BCPROV_SHA256)  $(BRIDGE)/bcprov-jdk18on.jar' | sha256sum --check --quiet
	javac --release 17 -cp $(BRIDGE)/bcprov-jdk18on.jar -d $(BRIDGE) $<

# Every algorithm on every back end, the slow sets included.
test-lab: native lab
	$(BIN)/pytest -q -n auto -m '' pqclean/tests --ignore pqclean/tests/test_arm.py

native-arm64 native-armhf: native-%: $(BIN)/maturin
	pqclean/native/cross-build $*

test-native-arm: $(BIN)/maturin
	scripts/need qemu-user-static mmdebstrap debian-archive-keyring \
	  gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
	$(MAKE) -j2 native-arm64 native-armhf
	$(BIN)/pytest -q -n 2 -m '' pqclean/tests/test_arm.py
