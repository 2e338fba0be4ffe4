"""Times a program that takes plaintext from a queue in Mosquitto, as `ingest` times pqcity."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from pqcity_core.machine import free_ports

from .. import workload

NODES = 20
TIMEOUT_SECONDS = 120
SETTLE_SECONDS = 0.5  # for the last messages to reach the broker


class Consumer(NamedTuple):
    pid: int
    wait_for: Callable[[int], None]  # until it has stored that many readings


Start = Callable[[Path, int], AbstractContextManager[Consumer]]  # takes a database and a port


def measure(start: Start, messages: int, batch_size: int) -> float:
    """Readings a second."""
    (port,) = free_ports(1)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="pqcity-bench-")))
        _start_open_broker(stack, folder, port)
        client = paho.Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5)
        client.connect("127.0.0.1", port)
        client.loop_start()
        # Once this one is stored, the program has subscribed and made its table.
        client.publish("plain/first", workload.page(1, messages * batch_size), 1, retain=True)
        consumer = stack.enter_context(start(folder / "baseline.db", port))
        consumer.wait_for(1)
        with paused(consumer.pid):
            for n in range(messages):
                page = workload.page(batch_size, n * batch_size)
                sent = client.publish(f"plain/{n % NODES}", page, 1)
                if n % 20 == 19 or n == messages - 1:
                    sent.wait_for_publish(TIMEOUT_SECONDS)
            client.disconnect()
        began = perf_counter()
        consumer.wait_for(1 + messages * batch_size)
        return messages * batch_size / (perf_counter() - began)


@contextmanager
def paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
        sleep(SETTLE_SECONDS)
    finally:
        os.kill(pid, signal.SIGCONT)


def _start_open_broker(stack: ExitStack, folder: Path, port: int) -> None:
    found, conf = mosquitto.find(), folder / "plaintext.conf"
    assert found
    conf.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest none\n"
        "max_inflight_messages 1000\nmax_queued_messages 1000000\n"
    )
    stack.callback(stack.enter_context(subprocess.Popen(tied([found.program, "-c", conf]))).kill)
    for _ in range(100 * TIMEOUT_SECONDS):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        sleep(0.01)
