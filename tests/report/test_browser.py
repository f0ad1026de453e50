"""The report in a real browser, driven over Chromium's DevTools pipe."""

import json
import os
import shutil
import subprocess
import threading

import pytest

from gdlab.report.page import write_report
from tests.report.studies import descent

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
PAGE = """({
    figures: Object.fromEntries(
        [...document.images].map(image => [image.parentElement.id, image.naturalWidth])
    ),
    links: [...document.links].map(link => link.getAttribute("href")),
    method: document.querySelector("td")?.textContent,
    overflow: document.documentElement.scrollWidth > innerWidth,
})"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH"),
]


class Browser:
    def __init__(self, process):
        self.process, self.events, self.unread = process, [], b""

    def receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium exited"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, session=None, **params):
        message = {"id": 1, "method": method, "params": params}
        self.process.stdin.write(json.dumps(message | (session or {})).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self.receive()):
            pass
        return reply["result"]

    def of(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def visit(self, path):
        """What the page holds, what else it asked for, and what the console said."""
        target = self.call("Target.createTarget", url="about:blank")
        session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable", session)
        self.events.clear()
        self.call("Page.navigate", session, url=path.as_uri())
        while not self.of("Page.loadEventFired"):
            self.receive()
        page = self.call("Runtime.evaluate", session, expression=PAGE, returnByValue=True)
        urls = [sent["request"]["url"] for sent in self.of("Network.requestWillBeSent")]
        others = [url for url in urls if url != path.as_uri() and not url.startswith("data:")]
        console = self.of("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
        return page["result"]["value"], others, console


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    flags = [*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium takes commands on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        yield Browser(process)
        watchdog.cancel()
        process.terminate()


def test_the_report_opens_offline_with_every_figure(browser, tmp_path):
    name = "<script>console.error(1)</script> & $x$"
    report = write_report(descent(method=name, features=("<img src=a>", "b"))[0], tmp_path)
    page, requests, console = browser.visit(report)
    assert (requests, console) == ([], [])
    expected = "convergence_passes convergence_all step_size weights calibration confusion"
    assert page["figures"] == dict.fromkeys([*expected.split(), "contours", "boundary"], 1100)
    assert len(page["links"]) == 18 and all((tmp_path / link).is_file() for link in page["links"])
    assert page["method"] == name
    assert not page["overflow"]


def test_the_browser_would_notice_a_request_and_an_error(browser, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<figure id="a"><img src="gone.png"></figure><script>f()</script>'
    )
    page, requests, console = browser.visit(tmp_path / "bad.html")
    assert page["figures"] == {"a": 0}
    assert requests == [(tmp_path / "gone.png").as_uri()]
    assert "f is not defined" in str(console)
