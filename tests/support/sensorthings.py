"""A SensorThings service on loopback that commits any of the faults seen in real ones."""

import gzip
import json
import re
import ssl
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

NOW = 1_780_000_000


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def _seconds(written, end=False):
    return datetime.fromisoformat(written.split("/")[-end]).timestamp()


class Service:
    """`faults` are the words tested for below. `intercept(request)` may answer in its place."""

    def __init__(self, *faults, page=100, version="v1.1"):
        self.faults, self.page, self.version = set(faults), page, version
        self.rows = {}
        self.properties = {}  # by Datastream
        self.requests = []
        self.bytes_sent = 0
        self.now = NOW
        self.intercept = lambda request: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self._server.handle_error = lambda *_: None  # clients hang up
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/sta/{version}"

    def use_tls(self, folder):
        """Before entering. Returns the file of its self-signed certificate."""
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=sta")
        dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
        address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (folder / "sta.pem").write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "sta.pem")
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http", "https")  # its links stay with http
        return "sta.pem"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def put(self, id, when, result, datastream=1):
        """`result` may be bytes, which are served as they are. A `datastream` below zero stands
        for a MultiDatastream."""
        written = when if isinstance(when, str) else iso(when)
        self.rows[id] = (id, _seconds(written), written, result, datastream)

    def expected(self):
        return {(str(row[4]), str(row[0])): row[3] for row in self.rows.values()}

    def answer(self, request):
        path, query = request.route, {} if "ignores options" in self.faults else request.query
        if "rejects options" in self.faults and set(query) - {"page"}:
            return 400, b"{}"
        match = re.fullmatch(rf"/sta/{self.version}(?:/Datastreams\((.+)\))?(/\w+)?", path)
        if match and match[2] == "/Observations":
            return self._observations(request, query, match[1])
        if match and match[2] == "/MultiDatastreams":
            ids = sorted({-row[4] for row in list(self.rows.values()) if row[4] < 0})
            return 200, json.dumps({"value": list(map(_multidatastream, ids))}).encode()
        if match and (match[1] or match[2] == "/Datastreams"):
            return self._datastreams(query, match[1])
        return 404, b"{}"

    def _datastreams(self, query, only):
        ids = sorted({row[4] for row in list(self.rows.values()) if row[4] >= 0})

        def describe(id):
            selected = "properties" in query.get("$select", "properties") and id in self.properties
            return _datastream(id) | ({"properties": self.properties[id]} if selected else {})

        if only:
            return (
                (200, json.dumps(describe(int(only))).encode()) if int(only) in ids else (404, b"")
            )
        if match := re.search(r"name eq 'stream (\d+)'", query.get("$filter", "")):
            ids = [id for id in ids if id == int(match[1])]
        if listed := re.findall(r"\bid eq (\d+)", query.get("$filter", "")):
            ids = [id for id in ids if str(id) in listed]
        skip = int(query.get("$skip", 0))
        return 200, json.dumps({"value": list(map(describe, ids[skip : skip + 100]))}).encode()

    def _observations(self, request, query, only):
        faults, rows = self.faults, list(self.rows.values())
        condition, order = query.get("$filter", ""), query.get("$orderby", "")
        top = int(query.get("$top", self.page))
        skip = int(request.query.get("page", query.get("$skip", 0)))
        if "small top" in faults and top > self.page:
            return 422, b"{}"
        if "+" in request.path or re.search(r"Time \w+ '", condition):
            return 400, b"{}"
        if "no expand" in faults and "$expand" in query:
            return 400, b"{}"
        if "no deep skip" in faults and skip > 3 * self.page:
            return 504, b"{}"
        if ("order fails" in faults and order) or (
            "time order fails" in faults and "Time" in order
        ):
            return 500, b"{}"
        if "no datastream filter" in faults and "Datastream/" in condition:
            return 400, b"{}"
        if only:
            rows = [row for row in rows if str(row[4]) == only]
        if listed := set(re.findall(r"Datastream/id eq (\d+)", condition)):
            rows = [row for row in rows if str(row[4]) in listed]
        if match := re.search(r"Datastream/id ne (\d+)", condition):
            rows = [row for row in rows if row[4] != int(match[1])]
        if listed := set(re.findall(r"(?<!/)id eq (\d+)", condition)):
            rows = [row for row in rows if str(row[0]) in listed]
        if match := re.search(r"phenomenonTime ge (\S+Z)", condition):
            start = _seconds(match[1])
            rows = [row for row in rows if row[1] >= start]
        if "ignores not" not in faults:  # as FROST-Server compares intervals
            if match := re.search(r"not \(phenomenonTime gt (\S+Z)", condition):
                rows = [row for row in rows if row[1] <= _seconds(match[1])]
            if match := re.search(r"not \(phenomenonTime le (\S+Z)", condition):
                rows = [row for row in rows if _seconds(row[2], end=True) > _seconds(match[1])]
        if match := re.search(r"\bid gt (\d+)", condition):
            rows = [row for row in rows if row[0] > int(match[1])]
        if match := re.search(r"result gt (\d+)", condition):
            rows = [row for row in rows if row[3] > int(match[1])]
        if order and "ignores order" not in faults:
            by_time = order.startswith("phenomenonTime")
            rows.sort(key=lambda row: (row[1] * by_time, row[0]), reverse="desc" in order)
        elif "newest first" in faults:
            rows.sort(key=lambda row: row[1], reverse=True)
        size = min(top, self.page if "short pages" not in faults else 7 + skip % 5)
        if "endless link" in faults and skip >= len(rows):
            skip = max(0, len(rows) - size)
        expand = re.findall(r"\w*Datastream", query.get("$expand", ""))
        served = rows[skip : skip + size]
        if "false expansion" in faults:
            served = [(*row[:4], served[0][4]) for row in served]
        page = b'{"value": [%b]' % b",\n".join(_row(row, expand) for row in served)
        if "no link" not in faults and (skip + size < len(rows) or "endless link" in faults):
            page += b', "@iot.nextLink": "%b"' % self._link(request, query, skip + size).encode()
        return 200, page + b"}"

    def _link(self, request, query, skip):
        origin = "http://localhost:1" if "foreign link" in self.faults else self.origin
        if self.faults & {"ignores options", "rejects options"}:
            return f"{origin}{request.route}?page={skip}"
        if "lossy link" in self.faults:
            return f"{origin}/{self.version}/Observations?$skip={skip}"
        return f"{origin}{request.route}?{urlencode(query | {'$skip': skip}).replace('+', '%20')}"


def _datastream(id):
    return {
        "@iot.id": id,
        "name": f"stream {id}",
        "unitOfMeasurement": {"name": "degree Celsius", "symbol": "°C"},
        "ObservedProperty": {"name": "temperature"},
        "Thing": {"Locations": [{"location": {"type": "Point", "coordinates": [-79.4, 43.7]}}]},
    }


def _multidatastream(id):
    return {
        "@iot.id": id,
        "name": f"mast {id}",
        "unitOfMeasurements": [{"symbol": "m/s"}, {"symbol": "°"}],
        "ObservedProperties": [{"name": "speed"}, {"name": "direction"}],
    }


def _row(row, expand):
    id, _, written, result, datastream = row
    result = result if isinstance(result, bytes) else json.dumps(result).encode()
    owner = "MultiDatastream" if datastream < 0 else "Datastream"
    more = (
        b', "%b": {"@iot.id": %d}' % (owner.encode(), abs(datastream)) if owner in expand else b""
    )
    head = json.dumps({"@iot.id": id, "phenomenonTime": written})[:-1].encode()
    return b'%b, "result": %b%b}' % (head, result, more)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        service, parts = self.server.service, urlsplit(self.path)
        self.route, self.query = unquote(parts.path), dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests.append(self.path)
        status, body, *headers = service.intercept(self) or service.answer(self)
        self.send_response_only(status)
        if "no date" not in service.faults:
            self.send_header("Date", self.date_time_string(service.now or time.time()))
        if "gzip" in service.faults:
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        for header in [*headers, ("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
        service.bytes_sent += len(body)

    do_POST = do_GET
