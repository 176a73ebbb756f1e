import time

import pytest

from fairhours.agents.backend import BackendError, Decision, NotYet
from fairhours.agents.local.gpus import Gpus, Reading
from tests.agents.local.machine import UNTIL_DONE, kill_keepers
from tests.support.service import wait_until


def is_repaired(machine, decision=1):
    try:
        machine.backend.repair(Decision(decision, "repair", "", {"n1": 8}, {"text": "A fan is loud."}))
    except NotYet:
        return False
    return True


def repair(machine, decision=1):
    wait_until(lambda: is_repaired(machine, decision), "the repair ends")


def with_hook(make_machine, tmp_path, script, **options):
    return make_machine(repair_hook=f"cd {tmp_path}; {script}", **options)


def test_the_hook_runs_once_for_a_drain_however_often_the_agent_restarts(make_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRHOURS_TOKEN", "secret")
    script = f"echo $FAIRHOURS_HOST $FAIRHOURS_REASON $FAIRHOURS_TOKEN >> history; {UNTIL_DONE}"
    machine = with_hook(make_machine, tmp_path, script)
    assert not is_repaired(machine)
    machine.restart()
    assert machine.backend.observe().hosts[0].state == "draining"
    (tmp_path / "done").touch()
    repair(machine, decision=2)  # the first has expired meanwhile
    repair(machine, decision=2)
    assert (tmp_path / "history").read_text() == "n1 A fan is loud.\n"
    repair(machine, decision=3)
    assert (tmp_path / "history").read_text().count("\n") == 2


def test_the_hook_waits_until_the_host_is_empty(make_machine, tmp_path):
    machine = with_hook(make_machine, tmp_path, "true")
    machine.start(UNTIL_DONE)
    assert not is_repaired(machine)
    assert not (machine.folder / "repair").exists()


def test_a_failed_hook_is_reported_with_its_last_words(make_machine, tmp_path):
    with pytest.raises(BackendError, match=r"status 4\. no spare fan"):
        repair(with_hook(make_machine, tmp_path, "echo no spare fan; exit 4"))


def test_a_hook_that_leaves_the_fault_has_failed(make_machine, tmp_path):
    gpus = Gpus(8)
    gpus.read = lambda: Reading(faults={3: "GPU is lost"})
    with pytest.raises(BackendError, match="the fault remains: GPU 3"):
        repair(with_hook(make_machine, tmp_path, "true", gpus=gpus))


def test_a_hook_that_reboots_the_host_has_done_its_job(make_machine, tmp_path, monkeypatch):
    machine = with_hook(make_machine, tmp_path, UNTIL_DONE)
    assert not is_repaired(machine)
    wait_until((tmp_path / "ready").exists, "the hook runs")
    kill_keepers(machine.folder)
    monkeypatch.setattr("psutil.boot_time", time.time)
    repair(machine)
    assert machine.backend.observe().hosts[0].state == "up"


def test_without_a_hook_the_host_waits_for_an_admin(machine):
    assert not is_repaired(machine)
