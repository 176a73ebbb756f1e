import shutil
import subprocess
import sys
from pathlib import Path

from tests.agents.local.machine import UNTIL_DONE
from tests.support.needs import ROOT, need
from tests.support.service import wait_until

PYTHON = "/usr/bin/python3"  # the tests' own may lie where other users cannot read it
HOOKS = {name: f"{PYTHON} session.py {name}" for name in ("warn", "save", "restore")}


def type_in(folder, source):
    attach = [sys.executable, "session.py", "attach"]
    return subprocess.run(attach, cwd=folder, input=source, capture_output=True, text=True, check=True).stdout


def test_the_example_sessions_variables_survive_a_preemption(machine):
    need(Path(PYTHON).exists(), PYTHON)
    shutil.copy(ROOT / "examples/session/session.py", machine.work)
    serve = [PYTHON, "session.py", "serve"]
    machine.start(serve, hooks=HOOKS)
    source = "import os, random\nsecret = random.random()\nalias = items = [1]\nfile = open('/dev/null')\n"
    secret, first_pid = type_in(machine.work, source + "secret\nos.getpid()").split()

    machine.backend.warn("w1", 1767225600)
    wait_until(lambda: "2026-01-01T00:00:00Z" in type_in(machine.work, "pass"), "the prompt warns")
    machine.stop()
    assert machine.ended().state == "queued"
    assert "Saved 3 variables. Left out: file." in machine.log()

    machine.start(serve, hooks=HOOKS, restarts=1)
    wait_until(lambda: "Restored 3 variables." in machine.log(), "it is restored")
    *kept, second_pid = type_in(machine.work, "secret\nalias is items\nos.getpid()").split()
    assert kept == [secret, "True"]
    assert second_pid != first_pid


def test_the_save_hook_meets_the_command_before_any_signal_and_restore_skips_a_first_run(machine):
    hooks = {"save": "sleep 0.3; kill -0 $FAIRHOURS_PID && echo still alive", "restore": "echo restored"}
    machine.start(UNTIL_DONE, hooks=hooks)
    machine.stop()
    machine.ended()
    assert machine.log().splitlines() == ["[fairhours] Stopping. Because of outranked.", "still alive"]


def test_a_save_hook_that_hangs_does_not_hold_the_gpus(machine):
    machine.start(UNTIL_DONE, hooks={"save": "sleep 600"})
    machine.stop(grace=1)
    assert machine.ended().state == "queued"
    assert "The save hook ran out of time." in machine.log()


def test_a_session_that_is_still_being_restored_is_not_saved_over(machine):
    machine.start(UNTIL_DONE, restarts=1, hooks={"restore": "sleep 600", "save": "touch saved"})
    machine.stop()
    machine.ended()
    assert not (machine.work / "saved").exists()


def test_a_command_that_finishes_while_the_save_hook_runs_is_not_run_again(machine):
    machine.start(UNTIL_DONE, hooks={"save": "touch done; while kill -0 $FAIRHOURS_PID; do sleep 0.05; done"})
    machine.stop()
    workload = machine.ended()
    assert (workload.state, workload.runs[0].outcome) == ("finished", "finished")
