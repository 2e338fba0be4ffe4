.PHONY: test-slow-upload

# The largest frame at 64 kbit/s, through a crowd of slow connections. It takes five minutes.
test-slow-upload: $(READY) mosquitto
	$(BIN)/pytest -q -m optional tests/test_idle_connections.py
