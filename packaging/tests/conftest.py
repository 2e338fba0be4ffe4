from contextlib import closing

import pytest

from support.pi import Pi
from support.pi_world import INSTALL, NODE, PACKAGE, World
from support.sensorthings import Service


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Service() as source:
        world = World(tmp_path_factory.mktemp("pi"), source)
        with closing(world.city):
            world.city.start()
            yield world


@pytest.fixture(scope="session")
def master(tmp_path_factory):
    """A card with the package and no identity, for copying."""
    with closing(Pi(tmp_path_factory.mktemp("pi") / "master", ())) as pi:
        pi.copy_to_boot_partition(PACKAGE)
        printed = pi.boot().run(f"{INSTALL} /boot/firmware/{PACKAGE.name}")
        assert "sudo pqcity node enroll TOKEN" in printed
        assert int(pi.run("grep MemTotal /proc/meminfo").split()[1]) <= 512 * 1024
        assert pi.show(NODE, "ActiveState") == "inactive"
        pi.shut_down()
        yield pi.card


@pytest.fixture(scope="class")
def pi(world, master, request):
    with closing(Pi(world.root / request.cls.__name__, world.ports, master)) as pi:
        yield pi
