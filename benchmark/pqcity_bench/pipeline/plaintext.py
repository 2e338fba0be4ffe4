"""A baseline: plaintext JSON from paho into SQLite, with no protection at all.

It has pqcity's durability: WAL, `synchronous = FULL`, group commits, a unique index that drops
repeats, and an acknowledgement for each message only after its commit. It is run as a module, with
the database's file and the broker's port.
"""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from queue import SimpleQueue

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from pqcity_broker.supervisor import tied
from pqcity_core.disk import sqlite

from .baseline import Consumer

GROUP_FRAMES = 1000  # about as many single readings as pqcity commits together


@contextmanager
def consumer(database: Path, port: int) -> Iterator[Consumer]:
    command = tied([sys.executable, "-P", "-m", __name__, database, port])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def wait_for(readings: int) -> None:
            assert process.stdout
            while int(process.stdout.readline()) < readings:
                pass

        try:
            yield Consumer(process.pid, wait_for)
        finally:
            process.kill()


def serve(path: Path, port: int) -> None:
    db = sqlite.connect(path)
    db.execute("CREATE TABLE readings (node, id, time, value, json, UNIQUE (node, id))")
    waiting: SimpleQueue[paho.MQTTMessage] = SimpleQueue()
    client = paho.Client(
        CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=True
    )
    client.on_message = lambda _, __, message: waiting.put(message)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
    client.subscribe("plain/+", qos=1)
    client.loop_start()
    stored = 0
    while True:
        group = [waiting.get()]
        while len(group) < GROUP_FRAMES and not waiting.empty():
            group.append(waiting.get())
        rows = [
            (
                message.topic,
                each["@iot.id"],
                datetime.fromisoformat(each["phenomenonTime"]).timestamp(),
                float(each["result"]),
                json.dumps(each),
            )
            for message in group
            for each in json.loads(message.payload)["value"]
        ]
        with sqlite.transaction(db):
            insert = "INSERT OR IGNORE INTO readings VALUES (?, ?, ?, ?, ?)"
            stored += db.executemany(insert, rows).rowcount
        for message in group:
            client.ack(message.mid, message.qos)
        print(stored, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
