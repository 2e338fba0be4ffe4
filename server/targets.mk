.PHONY: browser

# Headless Chromium and its driver, for the tests of the status page. Ubuntu has other names for them.
browser:
	@command -v chromedriver >/dev/null && { command -v chromium || command -v chromium-browser; } >/dev/null || \
	if grep -qsi '^ID.*ubuntu' /etc/os-release; then scripts/need chromium-browser chromium-chromedriver; \
	else scripts/need chromium chromium-driver; fi
