.PHONY: web lint-web npm browser test-verifiers

# The pages' scripts and the proof page, built into the checkout.
web: | $(BIN)/pip
	@$(BIN)/python packaging/core/browser.py --is-built || { $(MAKE) -s npm && $(BIN)/python packaging/core/browser.py; }

# `make lint-web ARGS=--write` mends what it can.
lint-web: npm | $(BIN)/pip
	@$(BIN)/python packaging/core/browser.py --with-linter
	cd server && browser/node_modules/.bin/biome check --error-on-warnings $(ARGS)

# The proof page against `pqcity verify`, on every alteration and with the slow algorithms.
test-verifiers: $(READY) npm
	$(BIN)/pytest -q -n 2 -m optional server/tests/test_second_verifier.py

npm:
	@command -v npm >/dev/null || scripts/need npm

# Headless Chromium and its driver, for the tests of the status page. Ubuntu has other names for them.
browser:
	@command -v chromedriver >/dev/null && { command -v chromium || command -v chromium-browser; } >/dev/null || \
	if grep -qsi '^ID.*ubuntu' /etc/os-release; then scripts/need chromium-browser chromium-chromedriver; \
	else scripts/need chromium chromium-driver; fi
