"""There may be no Docker engine, so docker-compose.yml's own commands are run as plain processes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from common import clock
from tests.support.needs import ROOT, need
from tests.support.service import Service, scratch_database, scratch_redis, wait_until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_file_is_valid():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairhours/compose/bin"
    compose = shutil.which("docker-compose", path=f"{cache}{os.pathsep}{os.environ['PATH']}")
    need(compose, "docker-compose")
    environment = {**os.environ, "POSTGRES_PASSWORD": "secret"}
    checked = subprocess.run([compose, "config"], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    web = yaml.safe_load(checked.stdout)["services"]["web"]
    assert web["environment"]["DATABASE_URL"] == "postgres://fairhours:secret@postgres/fairhours"


@pytest.mark.services
def test_its_commands_started_together_turn_a_report_into_a_decision_and_keep_ticking(tmp_path):
    assert 'ENTRYPOINT ["fairhours"]' in (ROOT / "Dockerfile").read_text()
    commands = {name: service["command"] for name, service in SERVICES.items() if "build" in service}
    # Outside a container, every address is too many.
    web = [part.replace("0.0.0.0", "127.0.0.1") for part in commands.pop("web")]
    with scratch_database() as database, scratch_redis(tmp_path) as redis:
        service = Service(tmp_path, command=web, DATABASE_URL=database, REDIS_URL=redis)
        others = [service.spawn(*command) for command in commands.values()]
        with service:
            service.add_cluster("lab", {"team": 100, "team/ana": 100})
            backend = service.api(service.backend_token("lab"))
            report = {
                "agent": "test",
                "observed_at": clock.to_rfc3339(clock.now()),
                "hosts": [{"name": "n1", "gpus": 8}],
                "workloads": [{"id": "a", "account": "team/ana", "gpus": 8, "state": "queued"}],
            }

            def decisions():
                return backend.get("clusters/lab/decisions/").json()

            wait_until(lambda: decisions()["tick"], "a worker ticks")
            backend.post("clusters/lab/report/", json={**report, "sequence": 1}).raise_for_status()
            [start] = wait_until(lambda: decisions()["decisions"], "a worker decides")
            assert (start["action"], start["hosts"]) == ("start", {"n1": 8})
            tick = decisions()["tick"]
            wait_until(lambda: decisions()["tick"] >= tick + 2, "beat asks for more ticks")
            for process in others:
                process.check_alive()
                assert "Traceback" not in process.log.read_text()
