"""Keeps a running node's settings up to date, with node.toml and with the server."""

import logging
from collections.abc import Callable

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_crypto import CryptoError

from ..inputs.threads import SourceThreads
from ..inputs.types import Input
from ..outbox import Outbox
from ..uplink.credentials import Credentials
from ..uplink.sender import Sender
from ..uplink.settings_exchange import Held
from . import saved
from .config import FILE, FLAG, NodeConfig
from .merge import InForce, merge

log = logging.getLogger(__name__)
ChooseSources = Callable[[list[Input]], list[Input]]
_FIXED = ("transport", "server", "broker")


class Reloader:
    def __init__(
        self,
        credentials: Credentials,
        load: Callable[[], NodeConfig],
        choose: ChooseSources,
        sources: SourceThreads,
        sender: Sender,
        outbox: Outbox,
    ) -> None:
        """`load` reads the node's own settings. `choose` picks the sources to run from all."""
        self._folder, self._credentials = credentials.folder, credentials
        self._load, self._choose = load, choose
        self._sources, self._sender, self._outbox = sources, sender, outbox
        self._exchange = sender.session.settings
        self._path = saved.settings_path(self._folder, credentials.membership.invite)
        self._edited, self._saved = self._mtime(), saved.load(self._path)
        self.in_force: InForce
        self._take(load(), self._saved)

    def follow_file(self) -> None:
        if (edited := self._mtime()) in (self._edited, None):
            return
        self._edited, old = edited, self._own
        try:
            self._take(self._load(), self._saved)
        except (PqcityError, CryptoError, OSError) as error:
            log.error("%s The settings in use stay as they were.", error)
            self._outbox.report(FILE, str(error))
            return
        self._outbox.report(FILE, None)
        if fixed := [key for key in _FIXED if getattr(self._own, key) != getattr(old, key)]:
            log.warning("A change of `%s` takes a restart of the node.", "` or `".join(fixed))

    def follow_server(self) -> None:
        offer, self._exchange.offer = self._exchange.offer, None
        if not offer or (kept := self._saved.after(offer)) == self._saved:
            return
        try:
            self._take(self._own, kept)
        except OSError as error:  # going back to the node's own pair may need a new key
            log.error("%s The settings in use stay as they were.", error)

    def _take(self, own: NodeConfig, kept: saved.Saved) -> None:
        """Raises, and changes nothing, if even the node's own settings cannot be applied."""
        url = self._credentials.membership.url
        self.in_force = merge(self._folder, url, own, kept, self._apply)
        self._own, refusal = own, self.in_force.refusal
        config, origins = self.in_force[:2]
        if (chosen := self._choose(config.source)) != config.source:
            config, origins = structs.replace(config, source=chosen), origins | {"source": FLAG}
            self.in_force = self.in_force._replace(config=config, origins=origins)
        if not refusal:
            kept = structs.replace(kept, last_good=kept.latest)
        if kept != self._saved:
            saved.save(self._path, kept)
        held, earlier = Held(kept.version, refusal, self.in_force.overridden), self._exchange.held
        self._saved, self._exchange.held = kept, held
        is_news = not earlier or (earlier.version, earlier.refusal) != (kept.version, refusal)
        if refusal and is_news:
            log.warning("The server's settings are refused. %s", refusal)
        elif earlier and is_news:
            log.info("the server's settings are %s", "applied" if held.version else "taken back")

    def _apply(self, config: NodeConfig) -> None:
        jobs = self._sources.plan(self._choose(config.source))
        self._sender.session.configure(config)
        self._sources.apply(jobs)
        self._sender.config = self._outbox.config = config

    def _mtime(self) -> int | None:
        """None while an editor swaps the file, or if there is none."""
        try:
            return (self._folder / FILE).stat().st_mtime_ns
        except FileNotFoundError:
            return None
