"""Drives the panel in headless Chromium, which must be installed along with its driver."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

PATIENCE_SECONDS = 120


class Page:
    def __init__(self, driver: Any) -> None:
        self.driver = driver

    def run(self, script: str, *arguments: Any) -> Any:
        return self.driver.execute_script(script, *arguments)

    def until(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, f"{self.errors()}\n{self.run('return document.body.innerText')}"
            time.sleep(0.1)
        return result

    def find(self, selector: str) -> Any:
        """Waits for a visible match."""
        script = "return [...document.querySelectorAll(arguments[0])].findLast((node) => node.checkVisibility())"
        return self.until(lambda: self.run(script, selector))

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return list(self.run(script, selector))

    def choose(self, selector: str, value: str) -> None:
        self.find(selector).find_element("css selector", f'[value="{value}"]').click()

    def errors(self) -> list[str]:
        """Uncaught exceptions and breaches of the page's policy, since the last call."""
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE" and entry["source"] != "network"]


@contextlib.contextmanager
def chromium() -> Iterator[Page]:
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver_program = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver_program):
        pytest.skip("The panel's tests need Chromium and its driver (packages chromium and chromium-driver).")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    # The browser itself can reach nothing but loopback.
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--window-size=1280,800")
    options.add_argument("--force-prefers-reduced-motion")
    driver = webdriver.Chrome(options, webdriver.ChromeService(driver_program))
    try:
        yield Page(driver)
    finally:
        driver.quit()
