"""Headless Chromium."""

import os
import shutil

from selenium import webdriver
from selenium_axe_python import Axe

from .city import need, wait_for

_FLAGS = "headless disable-gpu disable-background-networking disable-component-update"


class Browser(webdriver.Chrome):
    def __init__(self):
        need(driver := shutil.which("chromedriver"), "Chromium's driver")
        options = webdriver.ChromeOptions()
        for flag in _FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(f"--{flag}")
        super().__init__(options, webdriver.ChromeService(driver))

    def screen(self, width, scheme="light", height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        colours = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", colours)

    def js(self, expression, *arguments):
        return self.execute_script(f"return {expression}", *arguments)

    def texts(self, selector):
        found = self.js(
            "[...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector
        )
        return [" ".join(text.split()) for text in found]

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(60):
            self.press(webdriver.Keys.TAB)
            if self.js("document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"the keyboard does not reach {selector}")

    def violations(self):
        """Of all the rules that axe applies by default, and of WCAG 2.2's on targets' sizes."""
        axe = Axe(self)
        axe.inject()
        options = '{resultTypes: ["violations"], rules: {"target-size": {enabled: true}}}'
        found = axe.run("document", options)["violations"]
        return [(each["id"], node["html"]) for each in found for node in each["nodes"]]


def refreshed(browser, selector, words):
    """Hurries refreshes, as coming back to the tab does, until these words show."""
    hurry = "void document.dispatchEvent(new Event('visibilitychange'))"
    wait_for(lambda: browser.js(hurry) or words in " ".join(browser.texts(selector)))
