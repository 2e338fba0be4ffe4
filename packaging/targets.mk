.PHONY: deb deb-amd64 deb-arm64 deb-armhf test-deb test-deb-all test-pi

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PACKAGE_TESTS = $(SUDO) $(BIN)/python -B -P -m pytest -p no:cacheprovider -m optional --tb=short

# dist/pqcity_ARCHITECTURE.deb. Each compiles the core, and armhf some libraries too.
# RELEASE_KEY=FINGERPRINT pins the key that may sign updates.
deb: deb-arm64 deb-armhf deb-amd64

deb-amd64: DEB_TOOLS := binutils-x86-64-linux-gnu
deb-arm64: DEB_TOOLS := binutils-aarch64-linux-gnu
deb-armhf: DEB_TOOLS := gcc-arm-linux-gnueabihf libc6-dev-armhf-cross mmdebstrap debian-archive-keyring
deb-amd64 deb-arm64 deb-armhf: deb-%: .venv/.ready npm
	scripts/need git binutils $(DEB_TOOLS)
	$(BIN)/python packaging/deb/build.py $*

# The amd64 package, lightly compressed, in a chroot of Debian trixie.
test-deb: export DPKG_DEB_COMPRESSOR_LEVEL = 1
test-deb: deb-amd64 mosquitto
	scripts/need mmdebstrap debian-archive-keyring
	$(PACKAGE_TESTS) -q packaging/tests/test_deb.py -k 'life and trixie'

# Every package on bookworm and trixie, the ARM ones under qemu, and lintian.
test-deb-all: deb mosquitto
	scripts/need qemu-user-static lintian
	$(PACKAGE_TESTS) -q packaging/tests/test_deb.py

# Boots an emulated Raspberry Pi several times. Its consoles and journals are left in build/pi/logs.
test-pi: deb-arm64 mosquitto
	scripts/need qemu-system-arm qemu-user-static mmdebstrap debian-archive-keyring \
	  kmod cpio fdisk dosfstools e2fsprogs mtools openssh-client socat
	$(SUDO) packaging/pi/image
	$(PACKAGE_TESTS) -v --durations=0 packaging/tests/test_pi.py packaging/tests/test_pi_updates.py
