import csv

import pytest
from django.urls import reverse

from budgets.models import Change, Node
from tests.support.lab import LAB, api_as, backend_api, make_admin, make_cluster, signed_in

pytestmark = pytest.mark.django_db

URL = "/api/v1/clusters/h100/budget/"


def put_csv(text, url=URL, **headers):
    return api_as(make_admin()).put(url, text, content_type="text/csv", headers=headers)


def shares(reply, key="share"):
    return {node["path"]: node[key] for node in reply.json()["nodes"]}


def test_a_csv_becomes_the_budget_with_blank_shares_resolved():
    make_cluster()
    reply = put_csv("path,share,managers\na,60,mia\na/ana,,\na/ben,25,\nb,,\n")
    assert shares(reply) == {"a": 60, "a/ana": 75, "a/ben": 25, "b": 40}
    assert shares(reply, "cluster_share") == {"a": 60, "a/ana": 45, "a/ben": 15, "b": 40}
    assert shares(reply, "kind") == {"a": "program", "a/ana": "person", "a/ben": "person", "b": "program"}
    assert shares(reply, "managers")["a"] == ["mia"]
    assert api_as("ana").get(URL).json() == reply.json()


def test_what_get_returns_can_be_put_back_or_onto_another_cluster():
    make_cluster(budget={"a": None, "b": None, "c": None})
    make_cluster("a100")
    admin = api_as(make_admin())
    budget = admin.get(URL).json()
    assert admin.put(URL, budget).json() == budget
    assert shares(admin.put(URL.replace("h100", "a100"), budget)) == dict.fromkeys("abc", 100 / 3)


def test_a_node_left_out_is_unfunded_on_this_cluster_only():
    make_cluster(budget={"a": 50, "b": 50})
    make_cluster("a100", {"a": 50, "b": 50})
    assert shares(put_csv("path,share\na,100\n")) == {"a": 100, "b": 0}
    assert shares(api_as("ana").get(URL.replace("h100", "a100"))) == {"a": 50, "b": 50}


def test_asked_to_archive_it_spares_what_another_cluster_funds():
    make_cluster(budget={"a": 50, "b": 25, "c": 25})
    make_cluster("a100", {"b": 50})
    assert shares(put_csv("path,share\na,100\n", URL + "?archive=true")) == {"a": 100, "b": 0}


def test_if_match_guards_against_a_lost_update():
    make_cluster(budget={"a": 50})
    etag = api_as("ana").get(URL)["ETag"]
    assert put_csv("path,share\na,60\n", **{"If-Match": etag}).status_code == 200
    assert put_csv("path,share\na,70\n", **{"If-Match": etag}).status_code == 412
    assert put_csv("path,share\na,70\n", **{"If-Match": "soon"}).status_code == 412
    assert shares(api_as("ana").get(URL)) == {"a": 60}


def test_a_budget_on_another_cluster_does_not_make_a_version_stale():
    make_cluster(budget={"a": 50})
    etag = api_as("ana").get(URL)["ETag"]
    make_cluster("a100", {"a": 10, "b": 20})
    assert put_csv("path,share\na,60\n", **{"If-Match": etag}).status_code == 200


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("path,share\na,60\nb,50\n", ["Line 3", "110"]),
        ("path,share\na,-5\n", ["Line 2", "negative"]),
        ("path,share\na,50\nb/ana,50\n", ["Line 3", "parent"]),
        ("path,share\na,50\na,20\n", ["Line 3", "twice"]),
        ("path,share,kind\na,50,person\na/b,50,\n", ["Line 3", "person"]),
        ({"nodes": [{"path": "a", "share": 60}, {"path": "b", "share": 60}]}, ["b", "120"]),
        ({"nodes": [{"path": "a", "share": -1}]}, ["nodes[0].share"]),
        ({"nodes": [{"path": "a", "share": True}]}, ["nodes[0].share"]),
        ({"nodes": [{"path": "a", "shares": 5}]}, ["nodes[0].shares"]),
        ({"nodes": [{"path": "a\0"}]}, ["nodes[0].path"]),
        ({"nodes": [{"path": "a" * 200}]}, ["150 characters"]),
        ([{"path": "/".join("a" * depth)} for depth in range(1, 10)], ["8 levels"]),
        ({"nodes": []}, ["no rows"]),
    ],
)
def test_a_bad_budget_is_refused_by_its_row_and_nothing_changes(body, names):
    make_cluster(budget=LAB)
    admin = api_as(make_admin())
    before = admin.get(URL).json()
    reply = put_csv(body) if isinstance(body, str) else admin.put(URL, body)
    assert reply.status_code == 400
    assert [name for name in names if name not in reply.json()["detail"]] == []
    assert admin.get(URL).json() == before


def test_a_preview_lists_the_differences_and_saves_nothing():
    make_cluster(budget={"a": 50, "b": 25, "c": 25})
    body = [{"path": "a", "share": 60}, {"path": "b", "share": 25, "max_gpus": 8}, {"path": "d"}]
    preview = api_as(make_admin()).post(URL + "preview/?archive=true", body).json()
    assert [(row["path"], row["after"]) for row in preview["added"]] == [("d", 15)]
    assert [(row["path"], row["also"]) for row in preview["changed"]] == [("a", []), ("b", ["cap: 8 GPUs"])]
    assert [row["path"] for row in preview["archived"]] == ["c"]
    assert Node.objects.filter(archived=False).count() == 3
    assert Change.objects.filter(action="budget.set").count() == 1


def test_a_backend_reads_its_own_clusters_budget_and_writes_none():
    backend = backend_api(make_cluster(budget=LAB))
    make_cluster("a100")
    assert backend.get(URL).status_code == 200
    assert backend.put(URL, [{"path": "a"}]).status_code == 403
    assert backend.get(URL.replace("h100", "a100")).status_code == 403


def test_names_that_no_user_could_have_get_a_note():
    make_cluster()
    text = "path,share,managers\nBig Lab,60,mia\nBig Lab/Ana Silva,,\nBig Lab/ben,,\nb,40,o'neil\n"
    preview = api_as(make_admin()).post(URL + "preview/", text, content_type="text/csv").json()
    people, managers = put_csv(text).json()["notes"]
    assert preview["notes"] == [people, managers]
    assert ": Big Lab/Ana Silva." in people
    assert ": o'neil." in managers


def test_the_preview_page_gives_its_differences_as_csv_and_saves_nothing():
    make_cluster(budget={"a": 50})
    admin, url = signed_in(make_admin()), reverse("budget-upload", args=["h100"])
    carried = admin.post(url, {"text": "path,share\na,60\nb,40\n"}).context["form"].initial
    lines = admin.post(url, {**carried, "csv": "1"}).getvalue().decode("utf-8-sig").splitlines()
    rows = [(row["change"], row["path"], float(row["share_after"])) for row in csv.DictReader(lines)]
    assert rows == [("added", "b", 40), ("changed", "a", 60)]
    assert shares(api_as("ana").get(URL)) == {"a": 50}
