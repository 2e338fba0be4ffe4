.PHONY: test-arm node-tools test-sensors

# What the tests of the service run: systemd's own checks, a false clock and a tracer.
test: node-tools
node-tools:
	-@scripts/need systemd faketime strace

# A node on an emulated Raspberry Pi, 64-bit and 32-bit, against a native server.
test-arm: $(READY) mosquitto
	scripts/need qemu-user-static mmdebstrap debian-archive-keyring gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
	scripts/arm-root arm64 & other=$$!; scripts/arm-root armhf; status=$$?; wait $$other && exit $$status
	$(BIN)/pytest -q -n 2 -m optional tests/test_arm.py

# Real processes: a node's memory with each type of source, a clock that starts in 1970, edits and a
# new enrolment beside a running gateway, and a local broker that drops messages.
test-sensors: $(READY) mosquitto
	scripts/need faketime
	$(BIN)/pytest -q -s -m optional $(addprefix sensor-node/tests/test_,sensor_commands.py edits.py) gateway
