from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from threading import Barrier

import pytest
from django.db import connection

from budgets.services import grants, requests
from budgets.services.shares import set_shares
from common import clock
from common.errors import Refused
from tests.budgets.builders import shares_under
from tests.support.lab import make_admin, make_cluster, make_user, node_at

pytestmark = pytest.mark.django_db(transaction=True)

PEOPLE = [f"user{number}" for number in range(6)]


def make_team():
    return make_cluster(budget={"team": 100, **{f"team/{name}": 10 for name in PEOPLE}}, gpus=100)


def accepted(jobs):
    """How many of these, started at one instant, were not refused."""
    start = Barrier(len(jobs))

    def run(job):
        try:
            start.wait()
            job()
        except Refused:
            return False
        finally:
            connection.close()
        return True

    with ThreadPoolExecutor(len(jobs)) as pool:
        return sum(pool.map(run, jobs))


def test_edits_that_each_fit_alone_never_pass_the_whole_now_or_later():
    cluster, team = make_team(), node_at("team").pk
    dates = [None, clock.now() + clock.DAY, clock.now() + clock.WEEK] * 2
    jobs = [
        partial(
            set_shares,
            cluster,
            team,
            {node_at(f"team/{name}").pk: Fraction(30)},
            actor=None,
            reason="",
            at=at,
        )
        for name, at in zip(PEOPLE, dates, strict=True)
    ]
    assert accepted(jobs) == 2
    assert sum(shares_under(cluster, "team", dates[-1]).values()) == 100


def test_a_request_that_several_grant_at_once_is_granted_once():
    cluster = make_team()
    amount = 5 * clock.WEEK
    requests.ask(cluster, node_at("team/user0").pk, amount, until=None, reason="x", actor=make_user("user0"))
    jobs = [
        partial(
            grants.grant, requests.all_requests().get(), amount, until=None, answer="", actor=make_admin(name)
        )
        for name in ("mia", "pat", "vic")
    ]
    assert accepted(jobs) == 1
    assert shares_under(cluster, "team")["user0"] == 15
