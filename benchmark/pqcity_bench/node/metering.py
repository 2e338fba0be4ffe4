"""TLS links on loopback that count their bytes, and a SensorThings service behind one."""

import re
import select
import socket
import ssl
import struct
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import json, structs
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_node.uplink.credentials import Credentials, membership_path

from .. import workload

SEGMENT_BYTES = 1448  # of TCP's payload, in a packet of 1,500
HEADER_BYTES = 52  # IPv4, and TCP with timestamps
_TCP_INFO = struct.Struct("=120xQQ16xII")  # bytes acked and received; data segments in and out


class Meter:
    """Puts TLS 1.3 in front of a plain port."""

    def __init__(self, port: int, folder: Path) -> None:
        self._target, self._outer = ("127.0.0.1", port), list[ssl.SSLSocket]()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.certificate, key = _certificate()
        files.write(path := folder / f"meter-{port}.pem", self.certificate.encode() + key)
        self._context.load_cert_chain(path)
        self._listener = socket.socket()
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES + 12)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        self.port: int = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def bytes(self) -> int:
        """Both ways. The kernel counts TCP's payload and its segments; each segment is taken to
        cost its headers, and an acknowledgement of its own."""
        total = 0
        for connection in self._outer:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            sent, received, *segments = _TCP_INFO.unpack(info)
            total += sent + received + 2 * HEADER_BYTES * sum(segments)
        return total

    def close(self) -> None:
        for connection in (self._listener, *self._outer):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, plain: socket.socket) -> None:
        with suppress(OSError, ValueError), socket.create_connection(self._target) as inner:
            for end in (plain, inner):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._outer.append(outer := self._context.wrap_socket(plain, server_side=True))
            while True:
                for end in select.select([outer, inner], [], [])[0]:
                    if not (data := end.recv(1 << 16)):  # more than a TLS record holds
                        return
                    (inner if end is outer else outer).sendall(data)


def meter_broker(node: Path) -> Meter:
    """Sends the enrolled node's MQTT through a meter."""
    known = Credentials(node).membership
    if not known.broker:
        raise PqcityError("This benchmark needs Mosquitto. Install it, and try again.")
    meter = Meter(known.broker.port, node)
    broker = structs.replace(known.broker, port=meter.port, certificate=meter.certificate)
    files.save(membership_path(node), structs.replace(known, broker=broker))
    return meter


class Source(ThreadingHTTPServer):
    """Serves the first `count` of the workload's observations, by time, over HTTPS."""

    def __init__(self, count: int, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.count, self.meter = count, Meter(self.server_port, folder)
        self.url, self.ca_file = f"https://localhost:{self.meter.port}/v1.1", folder / "ca.pem"
        # With the public authorities, since a node that reads a real service loads them all.
        self.ca_file.write_text(Path(DEFAULT_CA_BUNDLE_PATH).read_text() + self.meter.certificate)
        Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.meter.close()
        self.shutdown()
        self.server_close()

    def rows(self, query: dict[str, str]) -> range:
        rows = range(self.count)
        if start := re.search(r"phenomenonTime ge (\S+Z)", query.get("$filter", "")):
            rows = rows[bisect_left(rows, datetime.fromisoformat(start[1]), key=_time) :]
        rows = rows[::-1] if "desc" in query.get("$orderby", "") else rows
        return rows[int(query.get("$skip", 0)) :][: int(query.get("$top", 100))]


class _Handler(BaseHTTPRequestHandler):
    server: Source
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        rows = self.server.rows(dict(parse_qsl(url.query))) if "Observations" in url.path else ()
        body = b'{"value":[%b]}' % b",".join(map(workload.observation, rows))
        self.send_response_only(200)
        self.send_header("Date", self.date_time_string())
        self.send_header("Content-Type", "application/json;charset=UTF-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _time(index: int) -> datetime:
    return datetime.fromisoformat(json.decode(workload.observation(index))["phenomenonTime"])


def _certificate() -> tuple[str, bytes]:
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    return signed.public_bytes(pem).decode(), secret
