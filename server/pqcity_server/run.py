"""A running server. Run as a module, this is one further worker of the server in a folder."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from threading import Event

from pqcity_broker.accounts import SERVER
from pqcity_broker.supervisor import Supervised
from pqcity_core import logs
from pqcity_core.errors import PqcityError
from pqcity_core.systemd.watchdog import Watchdog

from . import config, store
from .control import moves, registry
from .control.authority import Authority
from .evidence.asking import Prover
from .evidence.background import BackgroundAudit
from .ingest.pipeline import Ingest
from .listen import coap, http, mqtt
from .listen.broker import choose_broker, start_own_broker
from .listen.web_port import WebPort
from .publish.background import Background
from .publish.web import app as web
from .query.server import HUNG_BROKER
from .recovery.upgrade import upgrade
from .watcher import note_start

log = logging.getLogger(__name__)
FRAME_THREADS = 16
GC_THRESHOLD = 50_000  # objects; so most rows are stored and freed before the collector looks
_ONE_WRITER = "SQLite takes one writer; for several workers, move to PostgreSQL (`server migrate`)."


def run(folder: Path, stop: Event, *, workers: int = 1, first: bool = True) -> None:
    """Until `stop` is set. Only the `first` worker on a host listens and starts the others."""
    watchdog = Watchdog()
    if first and not watchdog.is_service:
        with suppress(config.FailedSave, config.RefusedSource):
            config.read(folder)  # whoever starts it by hand is there to mend a mistake
    settings = config.load(folder)
    if workers > 1 and not settings.database:
        raise PqcityError(_ONE_WRITER)
    upgrade(folder)
    watchdog.hide_from_children()
    with ExitStack() as stack:
        lock = registry.lock(folder, shared=bool(settings.database))
        if not lock:
            raise PqcityError(f"A server is already running in {folder}. {_ONE_WRITER}")
        stack.enter_context(lock)
        db = stack.enter_context(store.open_store(folder))
        stack.callback(db.empty_log)
        reader = stack.enter_context(store.open_store(folder, read_only=True))
        authority = Authority(folder)
        password = authority.roots.password(SERVER)
        broker = choose_broker(folder, settings, authority.roots.password)
        if workers > 1 and not broker:
            raise PqcityError("Workers share the load through a broker, and there is none.")
        ingest, listener = Ingest(authority, db, reader, broker.public if broker else None), None
        if first:
            frames_port = http.bind(settings.listen, settings.http_port, "http_port")
            web_port = stack.enter_context(closing(WebPort(folder, settings)))
            if port := settings.coap_port:
                stack.enter_context(closing(coap.Listener(settings.listen, port, ingest.inbox)))
            if broker and broker.own:
                own = start_own_broker(folder, settings, broker, password, authority.passwords)
                stack.enter_context(closing(own))
        if broker:
            listener = mqtt.Listener(settings, broker, password, ingest.inbox)
            stack.enter_context(closing(listener))
            ingest.upkeep.push = listener.push
            ingest.upkeep.on_fleet = listener.accounts.want if listener.accounts else None
        if first:

            def fault() -> str:
                if listener and not listener.client.is_answered:
                    return HUNG_BROKER
                return "" if ingest.upkeep.healthy else "its writer fails or is stuck"

            def healthy() -> bool:
                return not fault()

            ingest.start()
            with suppress(store.Unavailable), db.transaction():  # else the watcher does
                note_start(db, authority.clock.now())
            pages = web.create(_for_pages(authority, healthy, ingest.upkeep.is_labelled))
            web_port.serve(pages, web.THREADS)
            frames_app = http.frames_app(ingest.inbox, fault, settings.coap_port)
            http.serve(frames_app, frames_port, FRAME_THREADS)
            for number in range(2, workers + 1):
                command = [sys.executable, "-P", "-m", __spec__.name, folder]
                stack.enter_context(closing(Supervised(f"worker {number}", command)))
            watcher = [sys.executable, "-P", "-m", f"{__package__}.watcher", folder]
            watcher += [settings.listen, str(settings.http_port)]
            stack.enter_context(closing(Supervised("watcher", watcher)))
            stack.enter_context(closing(BackgroundAudit(folder)))
            for package, wanted in (
                ("forward", lambda: authority.config.forward),
                ("notices", lambda: _for_notices(authority.config)),
            ):
                stack.enter_context(closing(Background(folder, package, wanted)))
            root = authority.roots.fingerprints[-1].hex()
            log.info("nodes enrol at %s; the root is %s", settings.url, root)
            log.info("the status page is at %s", web.url(settings))
        ingest.upkeep.on_tick = watchdog.feed
        gc.set_threshold(GC_THRESHOLD)
        ingest.run(stop)


def _for_notices(settings: config.ServerConfig) -> object:
    """Empty if there is nobody to tell."""
    return settings.recipients and (settings.notify, settings.limit, settings.zone)


def _for_pages(
    authority: Authority, healthy: Callable[[], bool], is_labelled: Callable[[], bool]
) -> web.Server:
    return web.Server(
        authority.folder,
        settings=lambda: authority.config,
        healthy=healthy,
        prove=Prover(authority.folder).of_range,
        progress=partial(moves.progress, authority),
        invited=authority.invited,
        secret=authority.roots.password("web cookies"),  # no account can have this name
        is_labelled=is_labelled,
    )


if __name__ == "__main__":
    logs.start()
    stopping = Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    try:
        run(Path(sys.argv[1]), stopping, first=False)
    except PqcityError as error:
        sys.exit(str(error))
