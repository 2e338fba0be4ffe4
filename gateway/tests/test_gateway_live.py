"""The gateway with real processes and real Mosquittos."""

import json
import socket
import subprocess
import tracemalloc
from contextlib import closing

import pytest
import requests
from msgspec import structs
from paho.mqtt import publish

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Type, join
from pqcity_gateway.config import Broker, GatewayConfig, Subscription
from pqcity_gateway.session import Session
from pqcity_gateway.subscriber import DROPPED_CURSOR, Subscriber
from support.captured import Captured
from support.city import City, free_ports, need, pqcity, wait_for, write_page
from support.release import released
from support.sensors import Bench


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def local(tmp_path, request):
    """The port of a plain broker, whose log is `local.log`."""
    need(mosquitto.find(), "Mosquitto")
    (port,) = free_ports(1)
    settings, more = tmp_path / "local.conf", getattr(request, "param", "")
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n" + more)
    with (tmp_path / "local.log").open("w") as log:
        process = subprocess.Popen(tied([mosquitto.find()[0], "-c", settings]), stderr=log)
    wait_for(lambda: listening(port))
    yield port
    process.kill()
    process.wait()


def logged(folder, words):
    return (folder / "local.log").read_text().count(words)


def send(port, values, qos=1):
    publish.multiple([("plain/a", str(value), qos) for value in values], "127.0.0.1", port)


def subscriber(port, *topics):
    rules = [Subscription(topic=topic) for topic in topics or ["plain/+"]]
    return Subscriber(
        GatewayConfig(mqtt=Broker(port=port, count_drops=bool(topics)), subscribe=rules), "gate"
    )


def test_nothing_is_acknowledged_before_it_is_in_the_outbox(local, tmp_path):
    sink = Captured(tmp_path)
    roomy = sink.config.outbox
    sink.config.outbox = structs.replace(roomy, max_mb=0.001)
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "Sending SUBACK"))
        send(local, [-1], qos=0)
        send(local, range(10))
        wait_for(lambda: logged(tmp_path, "Sending PUBLISH to pqcity-gate") == 11 and sink._full)
    assert (logged(tmp_path, "PUBACK from pqcity-gate"), sink.summary().lost) == (0, 1)

    sink.config.outbox = roomy
    with sink.serving(subscriber(local)):
        send(local, ['{"cut', 10])
        wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate") == 12)
    assert sorted(sink.results().values()) == list(range(11))
    assert sink.summary().lost == 2


def test_a_lost_acknowledgement_doubles_nothing(local, tmp_path, monkeypatch):
    sink = Captured(tmp_path)
    with monkeypatch.context() as patch, sink.serving(subscriber(local)):
        patch.setattr(Session, "acknowledge", lambda *_: None)
        wait_for(lambda: logged(tmp_path, "Sending SUBACK"))
        send(local, [7, 7, 7])
        wait_for(lambda: sink.backlog() == 3)
    with sink.serving(subscriber(local)):
        send(local, [7])
        wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate") == 4)
    assert len(sink.current()) == 4


@pytest.mark.parametrize("local", ["allow_duplicate_messages true\n"], indirect=True)
def test_a_message_that_two_subscriptions_match_is_one(local, tmp_path):
    sink = Captured(tmp_path)
    for run, topics in enumerate([("plain/+", "+/a"), ("plain/#", "plain/a")], 1):
        with sink.serving(subscriber(local, *topics)):
            wait_for(lambda run=run: logged(tmp_path, "Sending UNSUBACK") == run)
            send(local, [7, 7, -run])
            wait_for(lambda run=run: -run in sink.results().values())
    assert sorted(sink.results().values()) == [-2, -1, 7, 7, 7, 7]


@pytest.mark.optional
@pytest.mark.parametrize("local", ["max_queued_messages 5\nsys_interval 1\n"], indirect=True)
def test_what_the_broker_drops_is_counted(local, tmp_path):
    sink = Bench(tmp_path)
    with sink.serving(subscriber(local, "plain/+")):
        wait_for(lambda: sink.cursor(DROPPED_CURSOR))
    wait_for(lambda: logged(tmp_path, "Client pqcity-gate "))
    send(local, range(12))
    with sink.serving(subscriber(local, "plain/+")):
        wait_for(lambda: sink.backlog() + sink.summary().lost == 12)
    assert sink.backlog() == 5 and "max_queued_messages" in sink.tally("mqtt").reason


def test_a_retained_message_counts_once_and_only_with_a_time(local, tmp_path):
    sink, rule = Captured(tmp_path), Subscription(topic="plain/+", time="t")
    for topic, text in (("plain/b", '{"v": 1, "t": 1772366400}'), ("plain/c", '{"v": 2}')):
        publish.single(topic, text, 1, True, "127.0.0.1", local)
    for run in (1, 2):
        with sink.serving(
            Subscriber(GatewayConfig(mqtt=Broker(port=local), subscribe=[rule]), "gate")
        ):
            wait_for(lambda run=run: logged(tmp_path, "PUBACK from pqcity-gate") >= 2 * run)
    assert list(sink.results().values()) == [1] and sink.summary().lost == 0


def test_a_retained_message_that_came_live_is_not_sent_again(local, tmp_path):
    sink, rule = Captured(tmp_path), Subscription(topic="plain/+", time="t")
    config = GatewayConfig(mqtt=Broker(port=local), subscribe=[rule])

    def retain(value):
        text = json.dumps({"v": value, "t": 1772366400 + value})
        publish.single("plain/b", text, 1, True, "127.0.0.1", local)

    def run(acknowledged, *values):
        subscriptions = logged(tmp_path, "Sending SUBACK")
        with sink.serving(Subscriber(config, "gate")):
            wait_for(lambda: logged(tmp_path, "Sending SUBACK") > subscriptions)
            for value in values:
                retain(value)
            wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate") == acknowledged)

    run(1, 1)
    run(2)
    retain(2)  # which is both queued and retained
    run(4)
    assert [json.loads(body)["result"] for body in sink.bodies()] == [1, 2]


def test_messages_that_waited_in_the_broker_are_marked_and_later_ones_are_not(local, tmp_path):
    sink = Captured(tmp_path)
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "Sending SUBACK"))
        send(local, [0])
        wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate"))
    send(local, range(1, 301))  # many times what the broker has in flight
    with sink.serving(subscriber(local)):
        wait_for(lambda: sink.backlog() == 301)
        log = tmp_path / "local.log"
        wait_for(lambda: "PINGRESP" in log.read_text().rpartition("PUBACK from pqcity-gate")[2])
        wait_for(lambda: send(local, [-1]) or b"resultQuality" not in sink.bodies()[-1])
    marked = {row["result"] for row in map(json.loads, sink.bodies()) if "resultQuality" in row}
    assert marked - {-1} == set(range(1, 301))


def test_a_message_of_many_values_is_kept_once_among_small_ones(local, tmp_path):
    sink = Captured(tmp_path)
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "Sending SUBACK"))
    send(local, [-1, json.dumps({f"f{n}": n for n in range(2500)}), -2])
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate") == 3)
    assert sorted(sink.results().values()) == list(range(-2, 2500)) and sink.backlog() == 2502


def test_a_huge_message_is_counted_and_skipped_in_little_memory(local, tmp_path):
    sink = Captured(tmp_path)
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "Sending SUBACK"))
    send(local, [1, "7" * 20_000_000, 2])
    tracemalloc.start()
    with sink.serving(subscriber(local)):
        wait_for(lambda: logged(tmp_path, "PUBACK from pqcity-gate") == 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sorted(sink.results().values()), sink.summary().lost) == ([1, 2], 1)
    assert peak < 4_000_000


def test_a_missing_broker_is_reported(tmp_path):
    sink, source = Captured(tmp_path), subscriber(*free_ports(1))
    with sink.serving(source):
        wait_for(lambda: "does not answer" in str(sink.errors()))
    with pytest.raises(PqcityError, match=r"Check \[mqtt\]"):
        source.check()


@pytest.mark.system
def test_posts_messages_and_a_relayed_node_reach_the_server(local, tmp_path):
    with closing(City(tmp_path)) as city:
        city.start()
        folder, (port,) = tmp_path / "gate", free_ports(1)
        url = f"http://127.0.0.1:{port}"
        pqcity("gateway", "enroll", "--dir", folder, city.invite("gate").text())
        with (folder / "gateway.toml").open("a") as file:
            file.write(f'[mqtt]\nport = {local}\n[[subscribe]]\ntopic = "plain/+"\n')

        def start(subscriptions):
            process = city.spawn("gateway", "run", "--dir", folder, "--http-port", port, log="gate")
            wait_for(lambda: logged(tmp_path, "Sending SUBACK") == subscriptions)
            return process

        gateway = start(1)
        key = pqcity("gateway", "key", "--dir", folder, "meter").stdout.strip()
        posted = {"phenomenonTime": "2026-01-01T00:00:00Z", "result": 1.5}
        target = f"{url}/v1.1/Datastreams(4)/Observations"
        assert requests.post(target, json=posted).status_code == 401
        send(local, range(300))
        assert requests.post(target, json=posted, auth=("", key)).status_code == 201
        gateway.kill()
        gateway.wait()
        send(local, range(300, 400))
        (folder / "node.toml").write_text("flush_interval = 0.1\n")
        gateway = start(2)

        cellar = tmp_path / "cellar"
        pqcity("node", "enroll", "--dir", cellar, city.invite("cellar", url=url).text())
        city.deliver(cellar, write_page(tmp_path / "page.json", range(50)), "--transport", "http")
        assert city.count("readings WHERE node = 'cellar'") == 50

        wait_for(lambda: city.count("readings WHERE node = 'gate'") >= 401)
        values = city.rows("SELECT value FROM readings WHERE series = 'plain/a' ORDER BY value")
        assert [value for (value,) in values] == list(range(400))
        ((stored,),) = city.rows("SELECT json FROM readings WHERE series = 'meter/4'")
        assert json.loads(stored) == posted

        doctor = pqcity("gateway", "doctor", "--dir", folder, check=False).stdout
        assert "accepts the gateway" in doctor and "gate is running" in doctor

        city.stop()
        assert requests.post(f"{url}/v1/frames", data=join(Type.HELLO, b"x")).status_code == 502
        assert requests.post(target, json={"result": 2}, auth=("", key)).status_code == 201
        second = pqcity("gateway", "run", "--dir", folder, "--http-port", port, check=False)
        assert (second.returncode, second.stderr.count("\n")) == (1, 1)
        assert "Cannot listen" in second.stderr
        gateway.terminate()
        assert gateway.wait(10) == 0
        assert "Traceback" not in city.log("gate")


@pytest.mark.system
def test_a_node_of_the_last_release_is_relayed_after_a_flood_from_its_address(tmp_path):
    with closing(City(tmp_path)) as city:
        city.start()
        folder, (port,) = tmp_path / "gate", free_ports(1)
        url, cellar = f"http://127.0.0.1:{port}", tmp_path / "cellar"
        pqcity("gateway", "enroll", "--dir", folder, city.invite("gate").text())
        city.spawn("gateway", "run", "--dir", folder, "--http-port", port, log="gate")
        wait_for(lambda: listening(port))
        junk = join(Type.MESSAGE, b"", b"", bytes(500_000), b"", b"")
        answers = [requests.post(f"{url}/v1/frames", data=junk).status_code for _ in range(20)]
        assert answers.count(429) >= 15

        token, page = city.invite("cellar", url=url).text(), tmp_path / "page.json"
        pqcity("node", "enroll", "--dir", cellar, token, program=released())
        city.deliver(
            cellar, write_page(page, range(5000)), "--transport", "http", program=released()
        )
        assert city.count("readings WHERE node = 'cellar'") == 5000
