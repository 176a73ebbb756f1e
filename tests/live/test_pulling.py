import io
import threading

import pytest
from django.core.management import call_command
from django.db import connection

from tests.support.lab import LAB, api_as, backend_api, make_cluster
from tests.support.live import ANA, DEV, HandBackend, brief, frozen_clock


@pytest.mark.parametrize("route", ["ordering", "decisions"])
def test_an_etag_stands_over_ticks_that_change_nothing(backend, route):
    site = backend()
    site.step()
    tag = {"If-None-Match": site.api.get(f"{site.url}{route}/").headers["ETag"]}
    site.wait(5).step()
    assert site.api.get(f"{site.url}{route}/", {"wait": 0.1}, headers=tag).status_code == 304
    site.queue("a").step()
    assert site.api.get(f"{site.url}{route}/", headers=tag).status_code == 200


def test_a_waiting_request_is_answered_when_a_decision_is_made(transactional_db):
    with frozen_clock() as traveller:
        site = HandBackend(traveller)
        site.step()
        waiter = backend_api(site.cluster)
        tag = {"If-None-Match": waiter.get(f"{site.url}decisions/").headers["ETag"]}
        replies = []

        def wait():
            replies.append(waiter.get(f"{site.url}decisions/", {"wait": 50}, headers=tag))
            connection.close()

        thread = threading.Thread(target=wait)
        thread.start()
        thread.join(0.3)
        assert not replies
        site.queue("a").step()
        thread.join()
    assert brief(replies[0].json()["decisions"]) == [("start", "a")]


def test_a_backends_token_is_good_for_one_cluster_and_a_researchers_cannot_report(backend):
    site = backend()
    stranger = backend_api(make_cluster("a100", LAB))
    for route in ("ordering", "decisions", "workloads", "hosts"):
        assert stranger.get(f"{site.url}{route}/").status_code == 403
    for api in (stranger, api_as("ana")):
        assert api.post(f"{site.url}report/", site.body()).status_code == 403


def test_workloads_are_filtered_by_state_user_and_subtree(backend):
    site = backend().running("team/a", ANA, {"n1": 8}).queue("b").queue("c", DEV)
    site.step()

    def found(**query):
        return [each["id"] for each in site.get("workloads", **query)["results"]]

    assert found(state="queued") == ["c", "b"]
    assert found(user="dev") == ["c"]
    assert found(account="language") == ["b", "team/a"]
    assert site.get("workloads/team/a")["state"] == "running"
    assert site.api.get(f"{site.url}workloads/", {"state": "asleep"}).status_code == 400


def test_the_schema_is_valid_and_generates_without_a_warning(db):
    schema = io.StringIO()
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=schema)
    assert "/api/v1/clusters/{cluster}/report/" in schema.getvalue()
