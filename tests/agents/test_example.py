"""The example in docs/backends.md, run as it is printed."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.service import Process, wait_until


@pytest.fixture
def example(tmp_path):
    (source,) = re.findall(
        r"```python\n(.*?class Pretend.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL
    )
    (tmp_path / "pretend.py").write_text(source)
    return [sys.executable, tmp_path / "pretend.py"]


def environment(site, tmp_path, token):
    settings = {"FAIRHOURS_URL": site.url, "FAIRHOURS_TOKEN": token, "XDG_STATE_HOME": str(tmp_path)}
    return os.environ | settings | {"PYTHONPATH": str(ROOT)}


def test_the_example_backend_runs_its_queue_and_shuts_down_cleanly(make_site, example, tmp_path):
    site = make_site()
    agent = Process(
        [*example, site.cluster], tmp_path / "log", environment(site, tmp_path, site.backend_token)
    )
    try:
        wait_until(
            lambda: agent.check_alive() or site.state("b") == site.state("a") == "finished", "both have run"
        )
        agent.popen.terminate()
        assert agent.popen.wait(60) == 0
    finally:
        agent.kill()
    assert site.gpu_seconds("language", "delivered") == pytest.approx(8 * 2, abs=1)


def test_an_agent_with_a_wrong_token_ends_at_once_and_says_so(make_site, example, tmp_path):
    site = make_site()
    done = subprocess.run(
        [*example, site.cluster], env=environment(site, tmp_path, "wrong"), capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "token" in done.stderr
