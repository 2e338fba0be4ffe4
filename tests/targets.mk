.PHONY: test-faults soak fault-tools

FAULTS = $(BIN)/pytest -m optional tests/faults --tb=short --quiet

# Real processes under kills, a hostile broker, full disks, a slow link, bad clocks and floods.
# Mounting the small disks takes root, or sudo with no password.
test-faults: $(READY) fault-tools
	$(FAULTS)

soak: $(READY) fault-tools
	PQCITY_SOAK=1 $(FAULTS)

fault-tools: mosquitto
	@scripts/need libfaketime
