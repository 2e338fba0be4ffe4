# The lab, and the tests of back ends that need more than `make test` sets up.
.PHONY: native-arm64 native-armhf lab wheel-lab test-lab test-vectors test-native-arm

BCPROV := bcprov-jdk18on:1.87
BCPROV_SHA256 := 12d2d3dd82a9ec15e92ec7c7943ee64f6097c6dc12c07e984f1693b77565b9aa
BRIDGE := $(BIN)/../share/pqcity/bouncycastle

$(BIN)/maturin: | $(BIN)/pip
	$(BIN)/pip install -q 'maturin>=1.9.4,<2'

wheel-lab: $(BIN)/maturin
	scripts/need-rust
	scripts/need cmake libclang-dev
	rm -rf build/wheels/lab
	$(BIN)/maturin build --release -m pqclean/lab/Cargo.toml -i $(BIN)/python -o build/wheels/lab

lab: $(READY) wheel-lab $(BRIDGE)/Bridge.class
	$(BIN)/pip install -q --force-reinstall --no-index build/wheels/lab/*.whl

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

# build/ARCH/python then runs on the core.
native-arm64 native-armhf: native-%: $(READY)
	scripts/arm-root $*
	packaging/core/cross $* python3 packaging/core/build.py build/$*/native

test-native-arm: native-arm64 native-armhf
	$(BIN)/pytest -q -n 2 -m '' pqclean/tests/test_arm.py
