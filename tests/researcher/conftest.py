import pytest

from tests.researcher.shell import fairhours_in
from tests.support.lab import make_user, token_for


@pytest.fixture
def fairhours(live_server, transactional_db, capsys, monkeypatch):
    """Signed in as ana."""
    monkeypatch.setenv("FAIRHOURS_URL", live_server.url)
    monkeypatch.setenv("FAIRHOURS_TOKEN", token_for(make_user("ana")))
    monkeypatch.delenv("FAIRHOURS_CLUSTER", raising=False)
    return fairhours_in(capsys, monkeypatch)
