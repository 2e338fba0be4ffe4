"""What polling a service costs in 30 days. Run it with `tests` on PYTHONPATH.

A real source polls the test service through TLS 1.3 for a simulated day, after half a day to
settle. Rows have about 430 bytes of JSON, in two Datastreams, and pages are compressed. The service
keeps a connection open for good, or closes one that has been idle for 75 seconds, as nginx does.
"""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pqcity_bench.studies.field import Meter
from support.captured import Captured
from support.sensorthings import NOW, Service
from support.source_runs import poll_remotely

DAY = 86400
LINK = b"https://sensors.city.example.org/FROST-Server/v1.1/Observations"
RATES = {"nothing": None, "a row an hour": 3600, "a row in 15 minutes": 900, "a row a minute": 60}


def row_tail(id):
    own = b"%b(%d)" % (LINK, id)
    links = b"".join(
        b',"%b@iot.navigationLink":"%b/%b"' % (name, own, name)
        for name in (b"Datastream", b"FeatureOfInterest")
    )
    return b'%d,"@iot.selfLink":"%b"%b' % (id * 7919 % 100, own, links)


def monthly(folder, period, idle_limit):
    with Service("gzip", page=1000) as service, closing(Captured(folder)) as sink:
        meter, marks = Meter(int(service.origin.rpartition(":")[2]), folder), []
        (folder / "ca.pem").write_text(meter.certificate)

        def on_wait(source, seconds):
            rows = int(service.now - NOW + 3 * DAY) // period if period else 0
            for id in range(len(service.rows), rows):
                service.put(id, NOW - 3 * DAY + (id + 1) * period, row_tail(id), 1 + id % 2)
            if seconds > idle_limit:
                source._client.close()
            if not marks and service.now >= NOW + 0.6 * DAY:
                marks.append(meter.bytes())

        on_wait(None, 0)
        url, ca_file = f"https://localhost:{meter.port}/sta/v1.1", str(folder / "ca.pem")
        poll_remotely(sink, service, 1.6 * DAY, on_wait, url, since="3d", ca_file=ca_file)
        assert sink.backlog() >= len(service.rows) - 3, sink.errors()
        with closing(meter):
            return 30 * (meter.bytes() - marks[0])


if __name__ == "__main__":
    print("| The service publishes | Connection kept | Closed when idle |\n|---|--:|--:|")
    for name, period in RATES.items():
        costs = []
        for idle_limit in (DAY, 75):
            with TemporaryDirectory() as folder:
                costs.append(f"{monthly(Path(folder), period, idle_limit) / 1e6:.0f} MB")
        print("|", " | ".join([name, *costs]), "|", flush=True)
