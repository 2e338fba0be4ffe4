from contextlib import closing

import pytest
from hypothesis import settings

from support.city import City
from support.simulator import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="the `server` fixture uses PostgreSQL")


@pytest.fixture(scope="session")
def new_database(request):
    """Makes a fresh database and returns its URL, which is None for SQLite."""
    if not request.config.getoption("--postgres"):
        yield lambda: None
        return
    from support.postgres import Postgres

    with closing(Postgres()) as postgres:
        yield postgres.url


@pytest.fixture
def city(tmp_path):
    with closing(City(tmp_path)) as city:
        yield city


@pytest.fixture
def server(tmp_path, new_database):
    with closing(Server(tmp_path, database=new_database())) as server:
        yield server


@pytest.fixture
def csv(tmp_path):
    from support.csv_files import CsvBench

    with closing(CsvBench(tmp_path)) as bench:
        yield bench
