"""A running server. Run as a module, this is one further worker of the server in a folder."""

import logging
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

from pqcity_broker.supervisor import Supervised
from pqcity_core import logs
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from . import config, registry
from .ingest.loop import Ingest
from .ingest.state import State
from .keys.roots import Roots
from .listen import http
from .listen import mqtt as broker
from .publish.web import app as web

log = logging.getLogger(__name__)
FRAME_THREADS = 16
WEB_THREADS = 4
_ONE_WRITER = "SQLite takes one writer; for several workers, move to PostgreSQL (`server migrate`)."


def run(folder: Path, stop: Event, *, workers: int = 1, first: bool = True) -> None:
    """Until `stop` is set. Only the `first` worker on a host listens and starts the others."""
    settings, roots = config.load(folder), Roots(folder)
    if workers > 1 and not settings.database:
        raise PqcityError(_ONE_WRITER)
    with ExitStack() as stack:
        lock = files.lock(folder / registry.LOCK, shared=bool(settings.database))
        if not lock:
            raise PqcityError(f"A server is already running in {folder}. {_ONE_WRITER}")
        stack.enter_context(lock)
        database = stack.enter_context(registry.open_database(folder))
        chosen = broker.choose(folder, settings, roots)
        if workers > 1 and not chosen:
            raise PqcityError("Workers share the load through a broker, and there is none.")
        ingest = Ingest(State(folder, database, chosen.public if chosen else None))
        if first:
            frames_port = http.bind(settings.listen, settings.http_port, "http_port")
            web_port = http.bind(settings.web.listen, settings.web_port, "web_port")
            if chosen and chosen.own:
                stack.enter_context(closing(broker.start_own(folder, settings, chosen)))
        mqtt = chosen and broker.connect(stack, settings, roots, chosen, ingest)
        if first:

            def healthy() -> bool:
                return ingest.healthy and (not mqtt or mqtt.ready)

            http.serve(web.create(folder, settings, healthy), web_port, WEB_THREADS, web=True)
            http.serve(http.frames_app(ingest.inbox, healthy), frames_port, FRAME_THREADS)
            for number in range(2, workers + 1):
                command = [sys.executable, "-P", "-m", __spec__.name, folder]
                stack.enter_context(closing(Supervised(f"worker {number}", command)))
            log.info(
                "nodes enrol at %s; the root is %s", settings.url, roots.fingerprints[-1].hex()
            )
            log.info("the status page is at %s", web.url(settings))
        ingest.run(stop)


if __name__ == "__main__":
    logs.start()
    stopping = Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    try:
        run(Path(sys.argv[1]), stopping, first=False)
    except PqcityError as error:
        sys.exit(str(error))
