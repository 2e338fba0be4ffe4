"""What it costs a node to poll a SensorThings service across the metered link.

A real source, with its default settings, polls through TLS 1.3 on a simulated clock. The service
compresses its pages and sends few headers.
"""

import gzip
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.sensorthings import address, poller
from pqcity_node.inputs.sensorthings.settings import SensorThingsSettings
from pqcity_node.outbox import Outbox
from pqcity_node.settings.config import NodeConfig

from . import schedules
from .links import SYN_BYTES
from .metering import Meter
from .schedules import DAY, Reading, Schedule
from .simulation import Clock, captures

HISTORY_SECONDS = 3 * DAY  # that the service holds at the start
SETTLING_SECONDS = 0.6 * DAY  # before the day that is measured
IDLE_SECONDS = 75  # after which nginx closes a connection


def daily_bytes(period: float | None, keeps_connections: bool) -> int:
    """`period` is the seconds between rows. With None, the service has stopped publishing."""
    clock, end = Clock(), HISTORY_SECONDS + SETTLING_SECONDS + DAY
    clock.now = HISTORY_SECONDS
    published = captures(Schedule(period or 900, 1), end if period else HISTORY_SECONDS)
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary, ExitStack() as stack:
        folder = Path(temporary)
        service = _Service([row for _, (row,) in published], clock)
        stack.callback(service.server_close)
        Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(service.shutdown)
        meter = stack.enter_context(closing(Meter(service.server_port, folder)))
        (folder / "ca.pem").write_text(meter.certificate)
        stack.enter_context(clock.installed())
        stack.enter_context(patch.object(poller, "monotonic", clock.monotonic))
        stack.enter_context(patch.object(address, "is_loopback", lambda _: False))
        outbox = stack.enter_context(closing(Outbox(folder, NodeConfig())))
        url = f"https://localhost:{meter.port}/v1.1"
        source = poller.Poller(SensorThingsSettings(url=url, ca_file="ca.pem"), folder)
        totals: list[int] = []

        class Stop(Event):
            def wait(self, timeout: float | None = None) -> bool:
                if timeout and timeout > 0:
                    if timeout > IDLE_SECONDS and not keeps_connections:
                        source._client.close()
                    clock.now += timeout
                    if clock.now >= end - (0 if totals else DAY):
                        totals.append(meter.bytes() + SYN_BYTES * service.connections)
                if len(totals) > 1:
                    self.set()
                return self.is_set()

        source.run(outbox, Stop(), False)
        expected = sum(row.time > schedules.START + HISTORY_SECONDS for row in service.rows) - 3
        if (summary := outbox.summary()).errors or summary.backlog < expected:
            raise PqcityError(f"the source read {summary.backlog} rows: {summary.errors}")
        return totals[1] - totals[0]


class _Service(ThreadingHTTPServer):
    """Each row appears at its own time."""

    def __init__(self, rows: list[Reading], clock: Clock) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rows, self.clock, self.connections = rows, clock, 0

    def observations(self, query: dict[str, str]) -> Iterator[bytes]:
        condition, now = query.get("$filter", ""), self.clock.date()
        since = re.search(r"phenomenonTime ge (\S+Z)", condition)
        start = datetime.fromisoformat(since[1]).timestamp() if since else 0
        # The source asks with `not` for rows whose time is an interval, and there are none.
        rows = [row for row in self.rows if start <= row.time <= now and "not" not in condition]
        rows = rows[::-1] if "desc" in query.get("$orderby", "") else rows
        for row in rows[int(query.get("$skip", 0)) :][: int(query.get("$top", 100))]:
            owner = b',"Datastream":{"@iot.id":%d}' % row.datastream
            yield row.body[:-1] + owner * ("$expand" in query) + b"}"


class _Handler(BaseHTTPRequestHandler):
    server: _Service
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

    def setup(self) -> None:
        self.server.connections += 1
        super().setup()

    def do_GET(self) -> None:
        url, rows = urlsplit(self.path), list[bytes]()
        if url.path.endswith("/Observations"):
            rows += self.server.observations(dict(parse_qsl(url.query)))
        elif "/Datastreams" in url.path and "$skip" not in url.query:
            rows.append(b'{"@iot.id":%d,"name":"bikes"}' % self.server.rows[0].datastream)
        body = gzip.compress(b'{"value":[%b]}' % b",".join(rows))
        self.send_response_only(200)
        for header in (
            ("Date", formatdate(self.server.clock.date(), usegmt=True)),
            ("Content-Type", "application/json"),
            ("Content-Encoding", "gzip"),
            ("Content-Length", str(len(body))),
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
