import pytest

from fairhours.agents.backend import BackendError
from fairhours.agents.local.settings import Settings, load_settings
from tests.agents.local.machine import IS_ROOT, UNIX_USERS
from tests.support.needs import need

USERS = f'[users]\nana = "{UNIX_USERS["ana"]}"\n'


def load(tmp_path, content):
    path = tmp_path / "local.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o644)
    return load_settings(path)


def test_settings_are_read_as_windows_saves_them(tmp_path):
    text = f'\ufeffrepair_hook = "reset"\n{USERS}[addresses]\nn1 = "10.0.0.1"\n'.replace("\n", "\r\n")
    assert load(tmp_path, text) == Settings({"ana": UNIX_USERS["ana"]}, {"n1": "10.0.0.1"}, "reset")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "must map at least one user"),
        ("[users]\nana = ana\n", "line 2"),
        ("[users]\nana = 1000\n", "users.ana must be text"),
        ('[users]\nana.lee = "ana"\n', "with a dot"),
        ('users = ["ana"]\n', "must be a table"),
        ('[users]\nana = "root"\n', "no command may run as root"),
        ('[users]\nana = "no-such-user"\n', "does not exist"),
        (f'repair = "reset"\n{USERS}', "'repair' is not a setting"),
        (f'{USERS}repair_hook = "reset"\n', "put repair_hook above"),
        (f'claims_folder = "claims"\n{USERS}', "absolute"),
        (USERS.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(tmp_path, content, said):
    with pytest.raises(BackendError, match=f"local.toml: .*{said}"):
        load(tmp_path, content)


def test_root_needs_settings_that_only_root_can_change(tmp_path):
    need(IS_ROOT, "root")
    with pytest.raises(BackendError, match="needs --settings"):
        load_settings(None)
    load(tmp_path, USERS)
    (tmp_path / "local.toml").chmod(0o666)
    with pytest.raises(BackendError, match="other users can change"):
        load_settings(tmp_path / "local.toml")


def test_an_agent_that_is_not_root_serves_only_its_own_user(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 65534)
    assert load_settings(None).users == {"nobody": "nobody"}
    with pytest.raises(BackendError, match="must be root to run ben's commands"):
        Settings(users={"ben": "daemon"}).unix_user("ben")
