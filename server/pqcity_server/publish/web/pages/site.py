"""What every page is made from, and the frame around it."""

import time
from collections.abc import Callable
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from flask import render_template, request
from werkzeug.exceptions import ServiceUnavailable

from pqcity_core.protocol.proof import Selection
from pqcity_core.tabular import timestamp
from pqcity_core.zones import zone_named

from ....config import ServerConfig
from ....query import badges, troubles, watch, words
from ....query.kinds import LABELS
from ....query.overview import Overview
from ....query.policy import Progress
from ....query.restricted import Restricted, Share
from ....query.restricted_overview import RestrictedOverviews
from ....query.status import FUTURE_SECONDS
from ....query.troubles import Trouble
from ....store import Database
from .. import built, figures
from ..visitors import visitor
from . import times, wording


class Server(NamedTuple):
    """What the web port needs of the running server."""

    folder: Path
    settings: Callable[[], ServerConfig]  # those in force
    healthy: Callable[[], bool]  # whether it is storing readings
    prove: Callable[[str, Selection, float | None], bytes | None]  # as `Prover.of_range`
    progress: Callable[[Database], list[Progress]]  # of each node towards the policy
    invited: Callable[[], list[str]]  # the nodes that have a token and have yet to enrol
    secret: str  # for browsers' cookies; the same after a restart
    # Whether the store has the districts and public series of the settings in force.
    is_labelled: Callable[[], bool] = lambda: True


class Site:
    """All that it gives is held to what the request's visitor may see."""

    def __init__(
        self, server: Server, connect: Callable[[], Database], survey: Callable[[], Overview]
    ) -> None:
        self.server, self._connect, self._survey, self._restricted = (
            server,
            connect,
            survey,
            RestrictedOverviews(),
        )

    def connect(self) -> Database:
        return self.connector()()

    def connector(self) -> Callable[[], Database]:
        """For a response that is streamed once its request is over."""
        share = self._share()
        return self._connect if share is None else lambda: Restricted(self._connect(), share)

    def overview(self) -> Overview:
        if (share := self._share()) is None:
            return self._survey()
        with self._connect() as db:
            return self._restricted.of(self._survey(), Restricted(db, share), self.zone)

    def _share(self) -> Share | None:
        """A series that server.toml has closed is not shown while the store takes no writes."""
        if (share := visitor().share) is not None and not self.server.is_labelled():
            raise ServiceUnavailable("The server is taking up new settings.", retry_after=2)
        return share

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.server.settings().zone)

    def troubles(self, db: Database, now: float, node: str | None = None) -> list[Trouble]:
        """All, or those of one node and its series. Without a watcher, the survey finds them."""
        if not watch.is_watched(db, now):
            return [each for each in self.overview().troubles if node in (None, each.node)]
        found = troubles.stored(db, node)
        if isinstance(db, Restricted) and db.shows_part_of_a_line:
            unstored = (each for each in self.overview().troubles if each.series_id and not each.id)
            held = {each.key for each in found}
            found += [t for t in unstored if node in (None, t.node) and t.key not in held]
        return troubles.in_order(found)

    def render(self, template: str, now: float, **content: object) -> str:
        """`now` is when the page's figures were read. Links are relative, for any proxy's sake."""
        zone = self.zone
        own_nodes = cache(lambda: {each.node for each in self.overview().nodes.items})
        return render_template(
            template,
            root="../" * (request.path.count("/") - 1) or "./",
            visitor=visitor(),
            now=now,
            lag=time.time() - now,
            zone=self.server.settings().zone,
            healthy=self.server.healthy(),
            not_built=built.absence(),
            ago=lambda when: _ago(when, now),
            date=lambda when, seconds=False: times.written(when, zone, seconds),
            local=lambda when: times.local(when, zone),
            timestamp=timestamp,
            has_page=lambda node: visitor().sees_everything or node in own_nodes(),
            here=here,
            with_range=with_range,
            beside_range=beside_range,
            presets=times.PRESETS,
            words=words,
            badges=badges,
            labels=LABELS,
            wording=wording,
            figures=figures,
            **content,
        )


def here(**changes: object) -> str:
    """This page's address with its query changed. What is None or empty is left out."""
    given = request.args.to_dict(flat=False) | {name: [value] for name, value in changes.items()}
    query = [(name, value) for name, values in given.items() for value in values if value]
    return f"?{urlencode(query, safe=':,')}"


def with_range(**asked: str) -> str:
    """This page's address with another range of time."""
    return here(**dict.fromkeys(times.RANGE_KEYS) | asked)


def beside_range() -> list[tuple[str, str]]:
    """The rest of this page's query, for a form that sets the range."""
    return [pair for pair in request.args.items(multi=True) if pair[0] not in times.RANGE_KEYS]


def _ago(when: float, now: float) -> str:
    if when > now + FUTURE_SECONDS:
        return f"{words.span(when - now)} ahead"
    return f"{words.span(now - when)} ago" if now - when >= 1 else "just now"
