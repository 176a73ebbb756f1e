"""Chromium against the live server.

A test that takes the `browser` fixture fails if any page that it saw logged a console error or asked another
origin for anything, or if axe finds a serious fault on a page that it opened, checked or ended on.
"""

import asyncio
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.conf import settings
from django.db import connections
from django.test import Client
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need

DESKTOP = {"width": 1360, "height": 900}
PHONE = {"width": 390, "height": 844}
PATIENCE_MS = 60_000
# Or Chromium emulates a GPU on the CPU, which takes more time than all the rest.
NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]

RUN_AXE = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(fault => ["serious", "critical"].includes(fault.impact))
    .map(fault => `${fault.id}: ${fault.nodes.slice(0, 3).map(node => node.html).join(" | ")}`)"""


class Visitor:
    """Opens pages of one site, and keeps the faults seen on them."""

    def __init__(self, chromium, url):
        self.chromium, self.url = chromium, url
        self.pages, self.faults, self.allowed_statuses = [], [], set()

    def open(self, path, user=None, *, phone=False, dark=False, zone="UTC"):
        """A Playwright page at `path`, in a window of its own, signed in as `user`."""
        context = self.chromium.new_context(
            base_url=self.url,
            viewport=PHONE if phone else DESKTOP,
            color_scheme="dark" if dark else "light",
            timezone_id=zone,
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(PATIENCE_MS)
        cookies = {"fairhours_zone": zone}
        if user:
            client = Client()
            client.force_login(user)
            cookies[settings.SESSION_COOKIE_NAME] = client.session.session_key
        context.add_cookies(
            [{"name": name, "value": value, "url": self.url} for name, value in cookies.items()]
        )
        page = context.new_page()
        page.on("console", self._heard)
        page.on("pageerror", lambda error: self.faults.append(f"script error: {error}"))
        page.on("request", self._asked)
        page.on("dialog", lambda dialog: dialog.accept())
        self.pages.append(page)
        page.goto(path)
        self.check(page)
        return page

    def check(self, page):
        """Run axe on the page as it stands, once its charts are drawn."""
        page.wait_for_load_state()
        expect(page.locator('[data-chart]:not([data-chart="drawn"])')).to_have_count(0)
        if not page.evaluate("'axe' in window"):
            page.evaluate(AXE_SCRIPT)
        self.faults += [f"axe on {page.url}: {fault}" for fault in page.evaluate(RUN_AXE)]
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            self.faults.append(f"{page.url} is wider than the window")

    def allow_status(self, status):
        """Chromium logs every 4xx answer as a console error; name the ones that the test means to get."""
        self.allowed_statuses.add(status)

    def _heard(self, message):
        allowed = any(f"status of {status}" in message.text for status in self.allowed_statuses)
        if message.type == "error" and not allowed:
            self.faults.append(f"console: {message.text} ({message.location['url']})")

    def _asked(self, request):
        address = urlsplit(request.url)
        if address.scheme not in ("data", "blob") and address.netloc != urlsplit(self.url).netloc:
            self.faults.append(f"request to another origin: {request.url}")

    def finish(self):
        try:
            for page in self.pages:
                self.check(page)
        finally:
            for page in self.pages:
                page.context.close()
        assert not self.faults, "\n".join(dict.fromkeys(self.faults))


@contextmanager
def running_loop(loop):
    """Playwright leaves its event loop marked as running, which makes Django refuse every query and
    `asyncio.run` fail. So the mark is set only while a browser test runs."""
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(None)


@pytest.fixture(scope="session")
def _chromium_and_loop():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(program, "Chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    playwright = sync_playwright().start()
    with running_loop(loop := asyncio.get_running_loop()):
        chromium = playwright.chromium.launch(executable_path=program, args=NO_GPU)
    yield chromium, loop
    with running_loop(loop):
        chromium.close()
        playwright.stop()


@pytest.fixture
def chromium(_chromium_and_loop, monkeypatch):
    """The session's browser. For a server of your own: `Visitor(chromium, url)`, then `finish()`."""
    chromium, loop = _chromium_and_loop
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    with running_loop(loop):
        yield chromium
        connections.close_all()  # Django opens separate ones while a loop is running


@pytest.fixture
def browser(live_server, transactional_db, chromium):
    visitor = Visitor(chromium, live_server.url)
    yield visitor
    visitor.finish()
