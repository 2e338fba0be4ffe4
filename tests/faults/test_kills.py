import os
import random
import signal
import time
from collections import Counter

from faults.feed import MODES, Feed
from faults.scale import MARKS, SEED, size
from support import sensorthings
from support.city import alive, wait_for

pytestmark = MARKS
KILLS, READINGS = size((15, 7500), (200, 100_000))
SHARES = (0.48, 0.48, 0.04)


class Polled(Feed):
    """Its source is a SensorThings service, so a cursor must survive with the readings."""

    def __init__(self, city, service):
        self.service = service
        super().__init__(city, "polled", 'transport = "http"', batch_size=2)

    def source(self):
        return (
            f'url = "{self.service.url}/Datastreams(1)/Observations"\ninterval = 0.5\nsince = "all"'
        )

    def add(self, count):
        for id in range(len(self.texts), len(self.texts) + count):
            when = sensorthings.NOW - READINGS + id
            self.service.put(id, when, id % 97)
            written = sensorthings.iso(when)
            self.texts.append(f'{{"@iot.id":{id},"phenomenonTime":"{written}","result":{id % 97}}}')
        return self


def test_kills(city, conclude):
    rng, in_flight = random.Random(SEED), 0
    with sensorthings.Service(page=1000) as service:
        city.start()
        feeds = [*(Feed(city, mode) for mode in MODES), Polled(city, service)]
        nodes = {feed.name: feed.start() for feed in feeds}
        victims = [*nodes, "broker", "server"] * (KILLS // 5)
        rng.shuffle(victims)
        for victim in victims:
            watched = [nodes[victim]] if victim in nodes else feeds[:2]
            before = sum(map(Feed.stored, watched))
            for feed, share in zip(feeds, SHARES, strict=True):
                feed.add(round(share * READINGS / KILLS))
            wait_for(lambda: sum(map(Feed.stored, watched)) > before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.01))
            if victim in nodes:
                nodes[victim].kill()
                in_flight += nodes[victim].stored() < len(nodes[victim].texts)
                nodes[victim].start()
                continue
            broker = city.broker_pid()
            os.kill(broker if victim == "broker" else city.server.pid, signal.SIGKILL)
            wait_for(lambda: not alive(broker))  # noqa: B023
            in_flight += any(feed.waiting() for feed in watched)
            if victim == "server":
                city.server.wait()
                city.start()
        assert in_flight > KILLS / 3
        hit = Counter("node" if victim in nodes else victim for victim in victims)
        did = (
            f"{len(victims)} kills: node {hit['node']}, broker {hit['broker']}, server "
            f"{hit['server']}; {in_flight} with readings on their way; both transports"
        )
        conclude("`kill -9`", feeds, did)
