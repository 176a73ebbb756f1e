import pytest

from tests.agents.site import Site
from tests.support.service import Service


@pytest.fixture(scope="package")
def make_site(tmp_path_factory):
    """Makes clusters on one service, which all these tests share."""
    tokens = {}
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield lambda users=("ana", "ben"), **settings: Site(service, tokens, users, **settings)


@pytest.fixture
def lab(request, make_site, tmp_path):
    """A driver of the test class's `driver_class`, on a new cluster. Its agents have not been started."""
    driver_class = request.cls.driver_class
    needed = [request.getfixturevalue(name) for name in driver_class.fixtures]
    driver = driver_class(make_site(driver_class.users), tmp_path, *needed)
    yield driver
    driver.kill_agents()
    print(driver.agent_logs())  # pytest shows it when the test has failed
    driver.clear()
    if driver.site.service.web.popen.poll() is not None:
        driver.site.service.start()
