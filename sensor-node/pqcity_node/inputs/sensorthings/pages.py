"""Reads every observation from a time on, page by page, in the surest way that the service allows.

By time or by id, each query starts from the last row seen, so rows inserted meanwhile shift
nothing. Failing both, it follows nextLinks, or counts rows where there is none. No query has an
upper bound in time, because adjacent windows lose the intervals that span their edge.
"""

import math
from collections.abc import Generator
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from msgspec import Struct, structs

from ...readings.items import Item
from ..base.handover import chunks
from . import expansion
from .client import Client, Missing, Refused, Rejected
from .dialect import BY_ID, BY_TIME, Dialect, from_time, sample
from .entities import Reader
from .settings import BEGINNING

SMALL_PAGE = 100  # what every service tried allows
REPEATS = 3  # of a page, before a nextLink counts as endless


class Part(NamedTuple):
    """One of the queries that together cover a source."""

    path: str = ""  # the dialect's, if empty
    clause: str = ""
    series: str = ""  # of every row, if known


class Step(Struct, frozen=True, omit_defaults=True):
    """Where a walk goes on."""

    time: float
    order: str = ""
    after: str = ""  # a clause on the id
    skip: int = 0
    link: str = ""  # what the nextLink adds to our own query


class _Seen:
    """What a page held."""

    def __init__(self) -> None:
        self.rows = 0
        self.times: list[float] = []
        self.digest = 0
        self.after = ""  # the clause for what follows the last id

    def add(self, chunk: list[Item], dialect: Dialect) -> None:
        self.rows += len(chunk)
        self.times += [item.time for item in chunk if item.time is not None]
        self.digest = hash((self.digest, *[(item.record.series, item.key) for item in chunk]))
        if dialect.order == BY_ID:
            self.after = dialect.after(chunk[-1])


def walk(
    client: Client, dialect: Dialect, part: Part, step: Step, patience: int, brief: bool = False
) -> Generator[list[Item] | Step, None, None]:
    """Yields each page's rows, and then the step that follows them. Rows may repeat.

    A service that cannot filter is left once `patience` pages are older than `step.time`, if it
    has served newest first throughout. If `brief`, a walk by time ends at a page that is short and
    has no link, without asking for another.
    """
    first = Step(step.time, dialect.order)
    step = step if step.order == dialect.order else first
    digests: set[int] = set()
    repeats, oldest, guessed = 0, math.inf, False
    with closing(Reader(strict=False)) as reader:
        while True:
            seen, own = _Seen(), _target(dialect, part, step)
            try:
                with client.page(follow(own, step.link)) as page:
                    for chunk in chunks(reader.read(page.values, part.series)):
                        if not seen.rows and not part.series:
                            expansion.check(client, dialect, chunk, *_clauses(dialect, part, step))
                        seen.add(chunk, dialect)
                        yield chunk
            except (Refused, Missing) as error:
                if guessed and not step.order and isinstance(error, Rejected | Missing):
                    return  # it gave no link, and takes no $skip
                if part.path and isinstance(error, Missing) and not digests and not step.link:
                    return  # one listed Datastream that is gone must not hold up the rest
                if step.link and not digests:
                    step = first  # a link from an earlier run may have expired
                elif dialect.top > SMALL_PAGE and not step.link:
                    dialect.top = SMALL_PAGE
                elif dialect.top and not step.link and isinstance(error, Rejected):
                    dialect.top = 0
                else:
                    raise
                continue
            repeats = repeats + 1 if seen.digest in digests else 0
            digests.add(seen.digest)
            if not seen.rows or repeats >= (REPEATS if page.link or step.order else 1):
                return
            if step.order == BY_TIME and not _sorted([step.time - 0.001, *seen.times]):
                dialect.order = ""
                step = Step(first.time)
                digests.clear()
            else:
                step = _advance(step, seen, link_beyond(own, page.link))
            guessed = not page.link
            yield step
            if brief and step.order == BY_TIME and guessed and seen.rows < dialect.largest_page:
                return
            dialect.largest_page = max(dialect.largest_page, seen.rows)
            if not dialect.filters and seen.times:
                oldest = seen.times[-1] if _sorted([*seen.times[::-1], oldest]) else -math.inf
                patience -= -math.inf < oldest < seen.times[0] < first.time
                if patience <= 0:
                    return


def _advance(step: Step, seen: _Seen, link: str) -> Step:
    if step.order == BY_ID and seen.after:
        return Step(step.time, BY_ID, seen.after)
    if step.order == BY_TIME and seen.times:
        time = math.floor(round(seen.times[-1] * 1000, 3)) / 1000
        if time > step.time and seen.times[0] < time:
            # The last tie is read again, unless the page seemed to be the last.
            return Step(time, BY_TIME, skip=0 if link else sum(t >= time for t in seen.times))
    return structs.replace(step, skip=step.skip + seen.rows, link=link)


def _clauses(dialect: Dialect, part: Part, step: Step) -> tuple[str, ...]:
    since = from_time(step.time) if dialect.filters and step.time > BEGINNING + 1 else ""
    return part.clause, since, step.after


def _target(dialect: Dialect, part: Part, step: Step) -> str:
    options = {"orderby": step.order, "top": dialect.top, "skip": 0 if step.link else step.skip}
    return dialect.target(*_clauses(dialect, part, step), path=part.path, **options)


def any_from(client: Client, dialect: Dialect, time: float) -> list[Item]:
    """One row from `time` on, if the service has any; where ids rise, the last stored."""
    clauses = _clauses(dialect, Part(), Step(time))
    order = "id desc" if dialect.order == BY_ID else ""
    return sample(client, dialect.target(*clauses, orderby=order, top=1))[:1]


def link_beyond(own: str, link: str) -> str:
    """What a nextLink adds to the query `own`. Its scheme and host count for nothing.

    Nor does a path that ends in a collection, which may have lost a prefix or the Datastream.
    """
    with suppress(ValueError):
        path, _, query = own.partition("?")
        parts = urlsplit(urljoin(path, link))
        ours = {unquote(pair) for pair in query.split("&")}
        added = [pair for pair in parts.query.split("&") if pair and unquote(pair) not in ours]
        same = parts.path.rstrip("/").rpartition("/")[2] == path.rpartition("/")[2]
        if link and (added or not same):
            return f"{'' if same else '/' + parts.path.lstrip('/')}?{'&'.join(added)}"
    return ""


def follow(own: str, link: str) -> str:
    """Our own query with a link's additions, so that what the link lost is put back."""
    if not link:
        return own
    path, _, query = own.partition("?")
    new_path, _, added = link.partition("?")
    pairs = filter(None, [*query.split("&"), *added.split("&")])
    merged = {unquote(pair.partition("=")[0]): pair for pair in pairs}
    return f"{new_path or path}?{'&'.join(merged.values())}"


def _sorted(times: list[float]) -> bool:
    return times == sorted(times)
