"""Makes the README's screenshots from `fairhours demo`. Needs the dev extra, and Chromium on the PATH.

python -m docs.screenshots [--url URL]    # with --url, of a demo that is already running
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.support.browser import NO_GPU
from tests.support.service import Service

IMAGES = Path(__file__).parent / "images"
PATIENCE_MS = 300_000


def sign_in(chromium: Browser, url: str, role: str, theme: str = "light") -> Page:
    page = chromium.new_page(base_url=url, viewport={"width": 1360, "height": 880}, color_scheme=theme)
    page.set_default_timeout(PATIENCE_MS)
    page.goto("/")
    page.get_by_role("button", name=role).click()
    page.wait_for_load_state()
    return page


def shoot(page: Page, name: str) -> None:
    page.wait_for_load_state()
    expect(page.locator('[data-chart]:not([data-chart="drawn"])')).to_have_count(0, timeout=PATIENCE_MS)
    page.screenshot(path=IMAGES / f"{name}.png")
    print(IMAGES / f"{name}.png")


def take_screenshots(chromium: Browser, url: str) -> None:
    manager = sign_in(chromium, url, "manager")
    for name in ("usage", "budget"):
        manager.goto(f"/clusters/demo/{name}/")
        shoot(manager, name)

    researcher = sign_in(chromium, url, "researcher")
    waiting = researcher.request.get("/api/v1/clusters/demo/queue/").json()["workloads"]
    decided_by_rank = next((each for each in waiting if "other_node" in each["reason"]), waiting[0])
    researcher.goto(f"/clusters/demo/workloads/{decided_by_rank['id']}/")
    shoot(researcher, "why")

    admin = sign_in(chromium, url, "admin", theme="dark")
    admin.goto("/clusters/demo/hosts/")
    shoot(admin, "hosts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url")
    url = parser.parse_args().url
    with ExitStack() as stack:
        if not url:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = stack.enter_context(Service(folder, command=("demo",), DATABASE_URL="", REDIS_URL="")).url
        playwright = stack.enter_context(sync_playwright())
        take_screenshots(
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=NO_GPU), url
        )


if __name__ == "__main__":
    main()
