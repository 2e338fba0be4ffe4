"""Idle and slow connections, from the honest client's own address, lock nobody out."""

import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import pytest
import requests

from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport import http_server
from support.city import free_ports, wait_for, write_page

PATIENCE = 20  # less than the time after which a silent connection is closed anyway
POST = b"POST /v1/frames HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
OPENINGS = {
    "idle": b"",
    "slow headers": b"GET / HTTP/1.1\r\nX-Slow: ",
    "slow body": POST % 60_000 + b"x",
    "kept alive": b"GET /absent HTTP/1.1\r\nHost: x\r\n\r\n",
}


@pytest.fixture(autouse=True)
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def connect(port, opening=b""):
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    with suppress(ConnectionError):
        connection.sendall(opening)
    return connection


@contextmanager
def crowd(port, count, *openings):
    openings = openings or list(OPENINGS.values())
    with ExitStack() as stack:
        for number in range(count):
            stack.enter_context(connect(port, openings[number % len(openings)]))
        yield


@contextmanager
def returning_crowd(port, count, opening, drip):
    """Each member sends `drip` ten times a second, and connects again when it is closed."""
    members, over, returns = [connect(port, opening) for _ in range(count)], Event(), []

    def keep_up():
        while not over.wait(0.1):
            for number, member in enumerate(members):
                try:
                    member.sendall(drip)
                except OSError:
                    member.close()
                    members[number] = connect(port, opening)
                    returns.append(number)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_up)
        try:
            yield returns
        finally:
            over.set()
            running.result()
            for member in members:
                member.close()


def upload(port, size, until=lambda: False):
    """At 64 kbit/s, and once `until` holds at full speed. Returns the response's first line."""
    with connect(port, POST % size) as connection:
        while size and not until():
            connection.sendall(bytes(min(size, 800)))
            size -= min(size, 800)
            time.sleep(0.1)
        connection.sendall(bytes(size))
        return connection.recv(100).partition(b"\r\n")[0]


def answers(port, path="/healthz"):
    return requests.get(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE).ok


def usual_file_limit(process):
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (1024, 1024))


@pytest.fixture
def small_port():
    """The shared set-up with 8 places, around an application that answers with 2 MB."""

    def app(_, start_response):
        start_response("200 OK", [("Content-Length", "2000000")])
        return [bytes(2_000_000)]

    listener, stop = socket.create_server(("127.0.0.1", 0)), Event()
    how = {"connections": 8, "threads": 1}
    thread = Thread(target=http_server.serve, args=(app, listener, stop), kwargs=how)
    thread.start()
    yield listener.getsockname()[1]
    stop.set()
    thread.join()


@pytest.mark.system
def test_the_server_and_the_gateway_answer_through_a_crowd(city):
    usual_file_limit(city.start().server)
    (port,), node = free_ports(1), city.enrol("pi", 'transport = "http"')
    arguments = "--dir", city.enrol("hub"), "--http-port", port
    usual_file_limit(city.spawn("gateway", "run", *arguments, log="hub"))
    with crowd(city.http_port, 600), crowd(city.web_port, 200):
        assert answers(city.http_port) and answers(city.web_port, "/")
        city.deliver(node, write_page(city.root / "page.json", range(5)))
    assert city.count() == 5
    wait_for(lambda: "listening" in city.log("hub"))
    with crowd(port, 600):
        assert answers(port)


@pytest.mark.parametrize(
    ("opening", "drip"),
    [(OPENINGS["slow headers"], b"x"), (POST % 10**6, bytes(200))],
    ids=["slow headers", "bodies that are slow but not stalled"],
)
def test_a_slow_upload_outlasts_a_crowd_that_keeps_coming_back(small_port, opening, drip):
    with returning_crowd(small_port, 12, opening, drip) as returns:
        assert upload(small_port, MAX_FRAME_BYTES, lambda: len(returns) > 12).endswith(b"200 OK")
        assert answers(small_port)


def test_pipelined_requests_whose_responses_go_unread_hold_no_thread(small_port):
    with closing(connect(small_port, OPENINGS["kept alive"] * 100)) as connection:
        assert b"Connection: close" in connection.recv(1000)
        assert answers(small_port)


@pytest.mark.optional
@pytest.mark.timeout(600)
def test_the_largest_frame_crosses_a_slow_link_through_a_crowd(city):
    """It takes over four minutes. Bodies of 600 kB are kept in files, which count too."""
    usual_file_limit(city.start().server)
    most_files = 0

    def watch():
        nonlocal most_files
        most_files = max(most_files, len(list(Path(f"/proc/{city.server.pid}/fd").iterdir())))

    with crowd(city.http_port, 600, POST % 10**6 + bytes(600_000)), crowd(city.web_port, 200):
        assert answers(city.http_port) and answers(city.web_port, "/")
        watch()
    with returning_crowd(city.http_port, 600, OPENINGS["slow body"], b"x") as returns:
        assert b" 400 " in upload(city.http_port, MAX_FRAME_BYTES, watch)  # read, and not a frame
    assert len(returns) > 600 and 600 < most_files < 1024
