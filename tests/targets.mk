.PHONY: test-faults soak soak-histories fault-tools

FAULTS = $(BIN)/pytest -m optional tests/faults --tb=short --quiet

# Real processes under kills, a hostile broker, full disks, a slow link, bad clocks and floods.
# Mounting the small disks takes root, or sudo with no password.
test-faults: $(READY) fault-tools
	$(FAULTS)

soak: $(READY) fault-tools
	PQCITY_SOAK=1 $(FAULTS)
	$(MAKE) soak-histories

# 10,000 histories, and then each safeguard taken out in turn.
soak-histories: $(READY)
	PQCITY_SOAK=1 $(BIN)/pytest -q -n auto -m '' tests/histories -rP --show-capture=stdout

fault-tools: mosquitto
	@scripts/need libfaketime
