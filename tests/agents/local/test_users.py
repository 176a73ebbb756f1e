import os
import pwd
import subprocess
import sys

import pytest

from fairhours.agents.backend import BackendError
from fairhours.agents.local.protection import make_private_folder
from tests.agents.local.machine import IS_ROOT
from tests.support.needs import ROOT, need


@pytest.fixture
def root():
    need(IS_ROOT, "root, to run commands as other Unix users")


@pytest.mark.parametrize(("user", "unix_user"), [("ana", "nobody"), ("ben", "daemon")])
def test_a_command_and_its_hooks_have_only_their_submitters_ids(root, machine, user, unix_user):
    ids = "echo $(id -u) $(id -ru) $(id -G) $USER"
    command = f"until [ -s hook ]; do sleep 0.05; done; {ids} > command"
    machine.run(command, user=user, restarts=1, hooks={"restore": f"{ids} > hook"})
    entry = pwd.getpwnam(unix_user)
    expected = f"{entry.pw_uid} {entry.pw_uid} {entry.pw_gid} {unix_user}\n"
    assert machine.read("command") == machine.read("hook") == expected


@pytest.mark.parametrize(
    ("users", "why"),
    [
        ({"ben": "daemon"}, "map no Unix user to ana"),
        ({"ana": "root"}, "no command may run as root"),
        ({"ana": "no-such-user"}, "does not exist"),
    ],
)
def test_a_workload_without_a_fit_unix_user_fails_unrun(make_machine, users, why):
    machine = make_machine(users=users)
    workload = machine.run("touch ran")
    assert workload.state == "failed"
    assert why in workload.note
    assert why in machine.log()
    assert not (machine.work / "ran").exists()


def test_nothing_of_the_agents_environment_reaches_a_command(machine, monkeypatch):
    monkeypatch.setenv("FAIRHOURS_TOKEN", "the-agents-secret")
    machine.run(["env"])
    assert "FAIRHOURS_WORKLOAD=w1" in machine.log()
    assert "the-agents-secret" not in machine.log()
    assert not any(b"the-agents-secret" in file.read_bytes() for file in machine.folder.glob("runs/*/*"))


def test_a_command_of_the_agents_own_unix_user_cannot_read_its_environment():
    script = """
import ctypes, os, subprocess
from fairhours.agents.local.protection import PR_SET_DUMPABLE, hide_own_memory
if os.geteuid() == 0:
    os.setgid(65534), os.setuid(65534)
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # as if it had been started as that user
def is_readable():
    return subprocess.run(["/bin/cat", f"/proc/{os.getpid()}/environ"], capture_output=True).returncode == 0
print(is_readable(), hide_own_memory() or is_readable())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "True False\n"


def test_a_folder_is_entered_with_the_users_rights_not_the_agents(root, machine):
    inner = machine.work / "closed" / "open"
    inner.mkdir(parents=True)
    inner.chmod(0o777)
    inner.parent.chmod(0o700)
    assert machine.run("touch ran", directory=str(inner)).exit_status == 126
    assert not list(inner.iterdir())


def test_the_agent_writes_nothing_in_a_workloads_folder(machine):
    machine.run("echo output")
    assert not list(machine.work.iterdir())


@pytest.mark.parametrize("flaw", ["open to all", "another's", "another's link"])
def test_root_refuses_a_folder_that_others_could_change(root, tmp_path, flaw):
    parent, nobody = tmp_path / "parent", pwd.getpwnam("nobody").pw_uid
    if flaw == "another's link":
        parent.symlink_to(tmp_path)
    else:
        parent.mkdir()
    if flaw == "open to all":
        parent.chmod(0o777)
    else:
        os.lchown(parent, nobody, -1)
    with pytest.raises(BackendError, match=f"other users can change {parent}"):
        make_private_folder(parent / "state")
    assert not (parent / "state").exists()
