.PHONY: test-transport

# The largest frame at 64 kbit/s through a crowd of slow connections, and a key that is too large
# for the broker. It takes five minutes.
test-transport: $(READY) mosquitto
	$(BIN)/pytest -q -m optional tests/test_idle_connections.py broker/tests/test_limits.py
