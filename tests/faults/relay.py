"""Two things to stand between a node and its server: a hostile broker, and a bad link."""

import random
import socket
import time
from collections import Counter
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread

from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket, hint, reference_to
from pqcity_core.transport.mqtt import down_topic, node_in, up_topic
from support.mqtt_peer import CONNACK, length, packets, publish_packet, suback

CONNECT, PUBLISH, SUBSCRIBE, PINGREQ = 0x10, 0x30, 0x80, 0xC0


def background(target, *arguments):
    Thread(target=target, args=arguments, daemon=True).start()


class Listener:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.connections = self._listener.getsockname()[1], []
        background(self._accept)

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections.append(connection)
                background(self.serve, connection)

    def close(self):
        for connection in (self._listener, *self.connections):
            with suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)


class HostileBroker(Listener):
    """Lets anybody in, and wrongs frames in both directions. `acts` counts how."""

    UP_ONLY = ("forged receipts", "forged hints", "misrouted", "bad topics")
    ACTS = ("dropped", "repeated", "reordered", "altered", "cut", "replayed", *UP_ONLY)

    def __init__(self, seed, share):
        self.acts, self.share = Counter(), share
        self._rng, self._lock = random.Random(seed), Lock()
        self._subscribers, self._held, self._history, self._turns = {}, [], [], []
        super().__init__()

    def serve(self, connection):
        for kind, body in packets(connection):
            with self._lock, suppress(OSError):
                if kind == CONNECT:
                    connection.sendall(CONNACK)
                elif kind == SUBSCRIBE:
                    self._subscribers[body[5:-1].decode()] = connection
                    connection.sendall(suback(body))
                elif kind == PINGREQ:
                    connection.sendall(b"\xd0\0")
                elif kind == PUBLISH:
                    end = 2 + int.from_bytes(body[:2])
                    self._carry(body[2:end].decode(), body[end + 1 :])

    def break_protocol(self):
        """To every client, one of the packets that would stop or swell a trusting one."""
        with self._lock:
            for connection in self._subscribers.values():
                packet = self._rng.choice([b"\x30" + length(2**28 - 1), b"\x30\x01\0", b"\xf0\0"])
                with suppress(OSError):
                    connection.sendall(packet)
                    self.acts["broken packets"] += 1

    def _carry(self, topic, frame):
        held, self._held = self._held, []
        self._history.append((topic, frame))
        if self._rng.random() < self.share:
            self._turns = self._turns or self._rng.sample(self.ACTS, len(self.ACTS))
            up = node_in(topic) and frame[1] != Type.SYNC
            act = self._turns.pop() if up or self._turns[-1] not in self.UP_ONLY else "repeated"
            self.acts[act] += 1
            self._wrong(act, topic, frame)
        else:
            self._deliver(topic, frame)
        for late in held:
            self._deliver(*late)

    def _wrong(self, act, topic, frame):
        rng, node = self._rng, topic.split("/")[2]
        at, (old_topic, old) = rng.randrange(len(frame)), rng.choice(self._history)
        match act:
            case "repeated":
                sent = [(topic, frame)] * 3
            case "altered":
                sent = [(topic, frame[:at] + bytes([frame[at] ^ 1 << at % 8]) + frame[at + 1 :])]
            case "cut":
                sent = [(topic, frame[:at])]
            case "misrouted":
                other = min({name.split("/")[2] for name in self._subscribers} - {node, "+"})
                sent = [(up_topic(other), frame), (down_topic(other), frame)]
            case "replayed":
                sent = [(old_topic, old), (topic, frame)]
            case "forged receipts":  # and the frame goes nowhere, so to believe one is to lose it
                ticket = Ticket.of(rng.randbytes(32), frame)
                forged = [ticket.seal(Receipt(outcome)) for outcome in Outcome]
                real = [f for _, f in self._history[-50:] if f[1] == Type.RECEIPT]
                forged += [f[:2] + reference_to(frame) + f[8:] for f in real[-1:]]
                sent = [(down_topic(node), receipt) for receipt in forged]
            case "forged hints":
                sent = [(down_topic(node), hint(frame, reason)) for reason in Reason]
            case "bad topics":
                sent = [(bad, frame) for bad in ("up", up_topic("+"), up_topic("#"), "a/b/up")]
                sent.append((topic, frame))
            case "reordered":
                sent, self._held = [], [(topic, frame)]
            case "dropped":
                sent = []
        for each in sent:
            self._deliver(*each)

    def _deliver(self, topic, frame):
        connection = self._subscribers.get(up_topic("+") if topic.endswith("up") else topic)
        if connection:
            with suppress(OSError):
                connection.sendall(publish_packet(topic, frame))


class SlowLink(Listener):
    """A TCP proxy to a port on loopback, with a rate and a delay in each direction."""

    def __init__(self, port, bits_a_second, delay):
        self._target, self._rate, self._delay = port, bits_a_second / 8, delay
        self.bytes, self.cuts = 0, 0
        super().__init__()

    def cut(self):
        """Open connections carry nothing more, and neither end is told."""
        self.cuts += 1

    def serve(self, near):
        far = socket.create_connection(("127.0.0.1", self._target))
        self.connections.append(far)
        for source, sink in ((near, far), (far, near)):
            wire = SimpleQueue()
            background(self._send, source, wire, self.cuts)
            background(self._arrive, sink, wire, self.cuts)

    def _send(self, source, wire, cuts):
        with suppress(OSError):
            while cuts == self.cuts and (data := source.recv(1400)):
                time.sleep(len(data) / self._rate)
                self.bytes += len(data)
                wire.put((time.monotonic() + self._delay, data))
        wire.put((time.monotonic() + self._delay, b""))

    def _arrive(self, sink, wire, cuts):
        with suppress(OSError):
            while True:
                due, data = wire.get()
                time.sleep(max(0, due - time.monotonic()))
                if cuts != self.cuts:
                    return
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                sink.sendall(data)
