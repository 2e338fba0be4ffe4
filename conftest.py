from contextlib import closing

import pytest
from hypothesis import settings

from support.city import City
from support.simulator import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def city(tmp_path):
    with closing(City(tmp_path)) as city:
        yield city


@pytest.fixture
def server(tmp_path):
    with closing(Server(tmp_path)) as server:
        yield server
