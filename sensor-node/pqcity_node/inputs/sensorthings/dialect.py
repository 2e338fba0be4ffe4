"""Finds out which query options a service honours. Many accept one and then ignore it."""

import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from urllib.parse import quote, urlencode

from msgspec import Raw

from ...readings.items import Item
from ...readings.jsontext import Malformed, members, text_of
from .client import Client, Denied, Fault, Missing, Refused, Rejected, Slow
from .entities import Reader

BY_TIME = "phenomenonTime asc,id asc"
BY_ID = "id asc"
EXPAND = "Datastream($select=id)"
MULTI_EXPAND = "MultiDatastream($select=id)"
FAR_FUTURE = 7e9  # 2191
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_OURS = {"$top", "$skip", "$count", "$orderby", "$skipFilter", "$skiptoken"}


@dataclass
class Dialect:
    path: str  # of the observations
    options: dict[str, str] = field(default_factory=dict)  # sent with every query
    top: int = 0  # rows to ask for; 0 leaves it to the service
    filters: bool = False  # by time
    order: str = ""
    bare_uuids: bool = True
    largest_page: int = 0  # the most rows that the service has sent at once
    proven: set[str] = field(default_factory=set)  # what has been found out for good

    def target(self, *clauses: str, path: str = "", **more: object) -> str:
        options = self.options | {f"${key}": str(value) for key, value in more.items() if value}
        return target(path or self.path, options, *clauses)

    def collection(self, client: Client, name: str) -> str:
        """The path of another of the service's collections."""
        address = client.address
        root = address.root if address.resource else self.path.removesuffix("/Observations")
        return f"{root}/{name}"

    def literal(self, id: str) -> str:
        if re.fullmatch(r"-?(0|[1-9]\d*)", id) or (self.bare_uuids and _UUID.fullmatch(id)):
            return id
        return quoted(id)

    def after(self, item: Item) -> str:
        """The clause for rows whose id follows this one's; empty if it has none."""
        with suppress(Malformed):
            written = members(Raw(item.record.body)).get("@iot.id")
            if written and (id := text_of(written)):
                is_text = bytes(written)[0] == 34 and not _UUID.fullmatch(id)
                return f"id gt {quoted(id) if is_text else self.literal(id)}"
        return ""


def target(path: str, options: Mapping[str, str], *clauses: str) -> str:
    own = [f"({options['$filter']})"] if options.get("$filter") else []
    if any(clauses):
        options = {**options, "$filter": " and ".join(filter(None, [*own, *clauses]))}
    query = urlencode(options, quote_via=quote, safe="$(),/:'")
    return f"{path}?{query}" if query else path


def quoted(id: str) -> str:
    return "'" + id.replace("'", "''") + "'"


def from_time(time: float) -> str:
    return f"phenomenonTime ge {time_literal(time)}"


def time_literal(time: float) -> str:
    """Unquoted UTC, rounded down to the millisecond."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time)
    return moment.isoformat(timespec="milliseconds")[:-6].removesuffix(".000") + "Z"


def sample(client: Client, target: str, patient: bool = True) -> list[Item]:
    with client.page(target, patient) as page, closing(Reader(strict=False)) as reader:
        return list(islice(reader.read(page.values), 3))


def discover(client: Client, proven: set[str]) -> Dialect:
    """Asks for a few rows several times, and adds the options that work to `proven`.

    An option in `proven` has worked before, so its failure is the service's fault. Doing without
    it would put readings in another series or download the whole history.
    """
    dialect, rows = _reach(client)
    dialect.proven, dialect.largest_page = proven, len(rows)

    def attempt(option: str, target: str) -> list[Item] | None:
        for _ in range(2):
            try:
                rows = sample(client, target)
            except Refused as refusal:
                if option in proven:
                    raise
                if isinstance(refusal, Rejected):
                    break
                sample(client, dialect.target(top=min(dialect.top, 1)))  # is it failing everything?
            else:
                proven.add(option)
                return rows
        return None

    def expand(name: str, *options: str) -> None:
        given = dialect.options.get("$expand", "")
        for option in () if re.search(rf"\b{name}\b", given) else options:
            expanded = f"{given},{option}".lstrip(",")
            if attempt(option, dialect.target(expand=expanded, top=1)) is not None:
                dialect.options["$expand"] = expanded
                return

    if not client.address.series:
        expand("Datastream", EXPAND, "Datastream")
        if MULTI_EXPAND in proven or _has_multidatastreams(client, dialect):
            expand("MultiDatastream", MULTI_EXPAND)
    dialect.filters = attempt("filter", dialect.target(from_time(FAR_FUTURE), top=1)) == []
    if dialect.filters and len(rows) > 1:
        _find_order(client, dialect)
    return dialect


def _has_multidatastreams(client: Client, dialect: Dialect) -> bool:
    options = {k: v for k, v in dialect.options.items() if k == "$count" or not k.startswith("$")}
    query = target(dialect.collection(client, "MultiDatastreams"), options | {"$top": "1"})
    with suppress(Fault, Denied), client.page(query) as page, closing(Reader(False)) as reader:
        return not any(reader.read(page.values, key="MultiDatastreams")) and bool(reader.described)
    return False


def _reach(client: Client) -> tuple[Dialect, list[Item]]:
    address = client.address
    if address.resource and not address.series and "/Observations" not in address.resource:
        raise Denied("The url must end in the service root, /Observations or /Datastreams(ID).")
    path = address.root + address.resource
    paths = [path if "/Observations" in address.resource else path + "/Observations"]
    if not address.versioned and not address.resource:
        paths += [f"{path}/v1.1/Observations", f"{path}/v1.0/Observations", path or "/"]
    for path in paths[:-1]:
        with suppress(Missing):
            return _plain_query(client, path)
    return _plain_query(client, paths[-1])


def _plain_query(client: Client, path: str) -> tuple[Dialect, list[Item]]:
    given = {key: value for key, value in client.address.query.items() if key not in _OURS}
    fullest = Dialect(path, given | {"$count": "false"}, top=1000)
    try:
        return fullest, sample(client, fullest.target(top=3))
    except Slow:
        raise
    except Refused:
        bare = Dialect(path, given)
        rows = sample(client, bare.target(), patient=False)
    for dialect in (fullest, Dialect(path, given, top=1000)):  # the fault may have passed
        with suppress(Refused):
            return dialect, sample(client, dialect.target(top=3), patient=False)
    return bare, rows


def _find_order(client: Client, dialect: Dialect) -> None:
    """An order counts only if reversing it changes the answer: a page may be sorted by chance."""

    def first(order: str, *clauses: str) -> list[Item]:
        try:
            return sample(client, dialect.target(*clauses, orderby=order, top=3), patient=False)
        except Fault:
            return []

    if (up := first(BY_TIME)) and (down := first(BY_TIME.replace("asc", "desc"))):
        times = [item.time for item in up + down[::-1] if item.time is not None]
        if times and times[0] == min(times) < max(times) == times[-1]:
            dialect.order = BY_TIME
            if _UUID.fullmatch(key := up[0].key or ""):
                dialect.bare_uuids = not first(BY_TIME, f"id eq {quoted(key)}")
            return
    if len(up := first(BY_ID)) > 1 and (down := first("id desc")) and up[0].key != down[0].key:
        for dialect.bare_uuids in (True, False):
            clause = dialect.after(up[0])
            if clause and [item.key for item in first(BY_ID, clause)[:1]] == [up[1].key]:
                dialect.order = BY_ID
                return
