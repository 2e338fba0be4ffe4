"""CoAP over real sockets on loopback."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from threading import Event, Thread

import aiocoap
import pytest
from aiocoap import resource

from pqcity_bench.node.udp_relay import UdpRelay
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport import coap
from pqcity_core.transport.coap_client import CoapClient
from pqcity_core.transport.http import Unreachable
from pqcity_node.uplink.coap_route import CoapRoute
from pqcity_node.uplink.credentials import Credentials
from pqcity_server.listen.coap import Listener
from pqcity_server.listen.inbox import Inbox
from support.city import free_ports, need, peak_memory, pqcity, prepend, wait_for, write_page
from support.simulator import reading


@contextmanager
def listening(answer, host="127.0.0.1"):
    """Gives the port of a real listener whose frames `answer` answers."""
    inbox, stop = Inbox(), Event()

    def serve():
        while not stop.is_set():
            for arrival in inbox.take(0.02):
                arrival.reply(answer(arrival.frame), 1)

    thread = Thread(target=serve)
    with closing(Listener(host, 0, inbox)) as listener:
        thread.start()
        try:
            yield listener.port
        finally:
            stop.set()
            thread.join()


def backwards(frame):
    return frame[::-1]


def open_port(city):
    (port,) = free_ports(1)
    prepend(city.toml, f"coap_port = {port}")
    return port


def test_frames_and_answers_of_every_size_arrive_whole():
    with listening(backwards) as port, closing(CoapClient("127.0.0.1", port)) as client:
        assert client.reachable()
        for size in (1, 1023, 1024, 1025, 2048, 20_000):
            frame = os.urandom(size)
            assert client.exchange(frame) == frame[::-1]
    assert not client.reachable()
    with pytest.raises(Unreachable, match="refused"):
        client.exchange(b"frame")


def test_a_response_comes_from_the_address_that_was_asked():
    with listening(backwards, "0.0.0.0") as port, closing(CoapClient("127.0.0.2", port)) as client:
        assert client.exchange(b"ab") == b"ba"


def test_the_client_works_with_aiocoaps_own_server():
    class Backwards(resource.Resource):
        async def render_post(self, request):
            await asyncio.sleep(0.15)  # so the response comes apart from its acknowledgement
            return aiocoap.Message(code=aiocoap.CHANGED, payload=request.payload[::-1])

    async def exchange(frame):
        site, (port,) = resource.Site(), free_ports(1)
        site.add_resource(coap.PATH, Backwards())
        server = await aiocoap.Context.create_server_context(
            site, ("127.0.0.1", port), transports=["simplesocketserver"]
        )
        with closing(CoapClient("127.0.0.1", port)) as client:
            answer = await asyncio.to_thread(client.exchange, frame)
        await server.shutdown()
        return answer

    frame = os.urandom(3000)
    assert asyncio.run(exchange(frame)) == frame[::-1]


@pytest.mark.parametrize("url", ["coap://", "coap://host:port", "coap://host:70000", "host:5683"])
def test_a_wrong_address_is_named(url):
    with pytest.raises(PqcityError, match="coap://HOST:PORT"):
        CoapRoute(url, 0)


@pytest.mark.system
def test_only_a_node_that_uses_coap_loads_aiocoap():
    code = "import sys, pqcity_node.service, pqcity_server.run; sys.exit('aiocoap' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.system
def test_the_largest_frame_passes_both_ways_and_a_larger_one_is_refused():
    with listening(backwards) as port, closing(CoapClient("127.0.0.1", port)) as client:
        frame = os.urandom(MAX_FRAME_BYTES)
        assert client.exchange(frame) == frame[::-1]
        with pytest.raises(Unreachable, match="Too Large"):
            client.exchange(frame + b"!")


@pytest.mark.system
@pytest.mark.parametrize("flags", [[], ["-N"], ["-b", "256"]])
def test_libcoaps_client_carries_a_nodes_frames(server, tmp_path, flags):
    need(shutil.which("coap-client-notls"), "libcoap's client")
    node, carried = server.enrol("pi", mode=None), set()

    def carry_all():
        while frames := node.poll():
            for frame in frames:
                (tmp_path / "up").write_bytes(frame)
                command = ["coap-client-notls", "-m", "post", "-f", "up", "-o", "down", "-B", "20"]
                url = f"coap://127.0.0.1:{port}/v1/frames"
                subprocess.run([*command, *flags, url], cwd=tmp_path, check=True)
                node.receive(answer := (tmp_path / "down").read_bytes())
                (tmp_path / "down").unlink()
                carried.add((Type(frame[1]), Type(answer[1])))

    with listening(server.exchange) as port:
        for id in range(3):
            node.capture(reading(id))
            carry_all()
        node.session.prompt()  # a small sync with a large answer, so Echo is asked for
        carry_all()
    assert (server.count(), node.outbox.backlog(), node.session.waiting) == (3, 0, False)
    assert carried == {
        (Type.SYNC, Type.TERMS),
        (Type.MESSAGE, Type.RECEIPT),
        (Type.COMPACT, Type.COMPACT_RECEIPT),
        (Type.COMPACT, Type.TERMS),
    }


@pytest.mark.system
def test_a_node_finds_a_port_that_is_opened_or_moved_after_its_enrolment(city):
    node = city.start().enrol("pi", 'transport = "coap"')
    page = write_page(city.root / "page.json", range(300))
    process = city.start_node(node, "--source", page)
    wait_for(lambda: "set `coap_port` in server.toml" in city.log("pi"))
    process.kill()
    city.stop()
    port = open_port(city)
    city.start()
    process = city.start_node(node, "--source", page)
    wait_for(lambda: city.count() == 300)
    assert Credentials(node).membership.coap_port == port
    assert city.rows("SELECT DISTINCT transport FROM timings") == [("coap",)]
    assert peak_memory(process.pid) < 70
    process.terminate()
    process.wait()
    city.stop()
    city.toml.write_text(city.toml.read_text().replace(str(port), str(free_ports(1)[0])))
    city.start().deliver(node, write_page(page, range(301)))
    assert city.count() == 301


@pytest.mark.system
def test_all_is_delivered_and_proved_through_a_fifth_lost_each_way(city):
    with closing(UdpRelay(open_port(city), loss=0.2)) as relay:
        node = city.start().enrol("pi", f'server = "coap://127.0.0.1:{relay.port}"')
        city.deliver(node, write_page(city.root / "page.json", range(510)), "--transport", "coap")
    assert city.count("readings WHERE proved") == 510
    assert relay.lost > 0
    assert city.refused("duplicate") <= 1  # CoAP repeats lost blocks, so the sender repeats nothing


@pytest.mark.system
def test_init_writes_the_port(tmp_path):
    pqcity("server", "init", "--dir", tmp_path, "--coap-port", 5683)
    assert "\ncoap_port = 5683\n" in (tmp_path / "server.toml").read_text()
