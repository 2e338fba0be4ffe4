from contextlib import ExitStack, closing

import pqcity_crypto as crypto
from faults.feed import MODES, Feed, delivered
from faults.relay import HostileBroker, SlowLink
from faults.scale import MARKS, SEED, size
from pqcity_core.protocol.limits import FIRST_HEARTBEAT
from support.city import wait_for

pytestmark = MARKS
MCELIECE = "Classic-McEliece-348864f"


def test_a_hostile_broker(city, conclude):
    with closing(HostileBroker(SEED, share=0)) as broker:
        with city.toml.open("a") as file:
            file.write(f'[broker]\nhost = "127.0.0.1"\nport = {broker.port}\naccounts = false\n')
        city.start()
        feeds = [Feed(city, mode).add(10).start() for mode in MODES]
        delivered(feeds)
        broker.share = 0.1
        for feed in feeds:
            feed.add(size(1500, 8000))
        wait_for(lambda: all(feed.stored() > 500 for feed in feeds), 300)
        broker.break_protocol()
        wait_for(lambda: all(feed.waiting() < 100 for feed in feeds), 300)
        assert all(broker.acts[act] for act in broker.ACTS), broker.acts
        broker.share = 0  # a broker that never relents can always hold up the last frame
        did = ", ".join(f"{count} {act}" for act, count in sorted(broker.acts.items()))
        conclude("Hostile broker", feeds, did)
        assert city.refused("duplicate") and city.refused("wrong-topic")


def test_a_slow_link(city, conclude):
    """Each node has a link of its own. The soak also cuts the one that carries the key."""
    delay, key_bytes = size(1, 2), crypto.algorithm(MCELIECE).public_bytes
    city.start()
    with ExitStack() as stack:
        links, feeds = {}, {}
        for name in (*MODES, "http", "mceliece"):
            port = city.http_port if name == "http" else city.mqtt_port
            link = links[name] = stack.enter_context(closing(SlowLink(port, 64_000, delay)))
            toml = f"broker.port = {link.port}\n" + f'kem = "{MCELIECE}"' * (name == "mceliece")
            if name == "http":
                toml = f'transport = "http"\nserver = "http://127.0.0.1:{link.port}"'
            feeds[name] = Feed(city, name, toml, batch_size=100).add(size(200, 400)).start()

        cues = {name: feeds[name].stored for name in size(MODES, (*MODES, "http"))}
        cues |= size({}, {"mceliece": lambda: links["mceliece"].bytes > 0.7 * key_bytes})

        def cut_on_cue():
            for name, cue in cues.items():
                if not links[name].cuts and cue():
                    links[name].cut()
                    feeds[name].add(100)
            return all(links[name].cuts for name in cues)

        wait_for(cut_on_cue, 200)
        delivered(feeds.values(), 300)
        assert city.count(f"timings WHERE kem = '{MCELIECE}' AND readings > 0")
        heartbeats = f"batch b JOIN node n ON n.id = b.node WHERE b.sequence > {FIRST_HEARTBEAT}"
        assert city.count(f"{heartbeats} AND n.name = 'message'") < 5
        carried = links["mceliece"].bytes
        assert key_bytes < carried < 3 * key_bytes
        did = (
            f"64 kbit/s, {delay} s each way, {len(cues)} silent disconnects; {carried // 1000} kB "
            f"in all for the node that fetched a {key_bytes // 1000} kB McEliece key"
        )
        conclude("Slow link", list(feeds.values()), did)
