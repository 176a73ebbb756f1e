import pytest

from tests.support.lab import api_as, backend_api, make_admin, make_cluster

pytestmark = pytest.mark.django_db

URL = "/api/v1/clusters/"


def test_a_new_cluster_only_observes_until_an_admin_says_otherwise():
    admin = api_as(make_admin())
    created = admin.post(URL, {"name": "h100"})
    assert (created.status_code, created.json()["mode"]) == (201, "observe")
    admin.patch(URL + "h100/", {"mode": "enforce", "margin_percent": 10})
    [cluster] = api_as("ana").get(URL).json()["results"]
    assert cluster == created.json() | {"mode": "enforce", "margin_percent": 10}


@pytest.mark.parametrize(
    "fault",
    [
        {"name": "h100"},
        {"name": "a/b"},
        {"mode": "loud"},
        {"window_seconds": 10**30},
        {"team_depth": 0},
        {"polcy": "fifo"},
    ],
)
def test_a_bad_setting_is_refused_by_name(fault):
    make_cluster()
    reply = api_as(make_admin()).post(URL, {"name": "a100", **fault})
    assert (reply.status_code, list(reply.json()["errors"])) == (400, list(fault))


def test_only_admins_create_and_change_clusters():
    backend = backend_api(make_cluster())
    for client in (api_as("ana"), backend):
        assert client.get(URL + "h100/").status_code == 200
        assert client.post(URL, {"name": "a100"}).status_code == 403
        assert client.patch(URL + "h100/", {"mode": "enforce"}).status_code == 403
