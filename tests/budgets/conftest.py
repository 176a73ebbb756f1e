import pytest
import time_machine

from tests.budgets.builders import NOW


@pytest.fixture
def time():
    """A stopped clock; `time.shift(seconds)` moves it."""
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller
