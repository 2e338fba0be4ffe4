"""Which Datastreams a source covers, how to ask for just those, and what they say of themselves."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import quote

from pqcity_core.protocol.records import SeriesInfo

from .client import Client, Denied, Missing, Refused
from .dialect import Dialect, sample, target
from .entities import Reader
from .expansion import FALSE
from .pages import SMALL_PAGE, Part, follow, link_beyond

CLAUSE_CHARACTERS = 2_000  # encoded, a query stays under the 4 kB that some proxies allow
MAX_DATASTREAMS = 20_000

_DETAILS: tuple[dict[str, str], ...] = (
    {
        "$select": "id,name,unitOfMeasurement,observedArea",
        "$expand": "ObservedProperty($select=name),"
        "Thing($select=id;$expand=Locations($select=location))",
    },
    {"$expand": "ObservedProperty,Thing/Locations"},
    {},
)


def catalogue(
    client: Client, dialect: Dialect, ids: list[str], condition: str | None
) -> dict[str, SeriesInfo]:
    """The Datastreams among `ids`, if any are given, that meet the condition."""
    address = client.address
    options = {key: value for key, value in address.query.items() if not key.startswith("$")}
    path = dialect.path.removesuffix("/Observations")
    if not address.series:
        path = (address.root if address.resource else path) + "/Datastreams"
        options |= {"$top": str(SMALL_PAGE), "$count": "false"}
    if condition:
        options["$filter"] = condition
    attempts = [(details, [""]) for details in _DETAILS]
    if ids and not address.series:
        clauses = list(_any_of("id", map(dialect.literal, ids)))
        attempts[:0] = [(details, clauses) for details in _DETAILS[:2]]
    for details, clauses in attempts:
        try:
            found: dict[str, SeriesInfo] = {}
            for clause in clauses:
                found |= _list(client, target(path, options | details, clause))
            return {id: found[id] for id in ids if id in found} if ids else found
        except Refused:
            if not details:
                raise
    return {}


def parts(client: Client, dialect: Dialect, ids: list[str]) -> list[Part]:
    """A few queries for many Datastreams, if the service can do that; else one for each."""
    root = client.address.root if client.address.resource else dialect.path[: -len("/Observations")]
    if len(ids) > 1 and dialect.filters and FALSE not in dialect.proven:
        clauses = list(_any_of("Datastream/id", map(dialect.literal, ids)))
        try:
            rows = sample(client, dialect.target(clauses[0], top=3))
            if rows and all(row.record.series in ids for row in rows):
                return [Part(clause=clause) for clause in clauses]
            if not rows and not _has_rows(client, dialect, _own_part(root, dialect, ids[0])):
                return [Part(clause=clause) for clause in clauses]
        except Refused:
            pass
    return [_own_part(root, dialect, id) for id in ids]


def _own_part(root: str, dialect: Dialect, id: str) -> Part:
    key = id if id.isdecimal() else "'" + quote(id.replace("'", "''"), safe=":") + "'"
    return Part(f"{root}/Datastreams({key})/Observations", series=id)


def _has_rows(client: Client, dialect: Dialect, part: Part) -> bool:
    try:
        return bool(sample(client, dialect.target(path=part.path, top=1)))
    except Missing:
        return False


def _any_of(name: str, literals: Iterable[str]) -> Iterator[str]:
    terms: list[str] = []
    for literal in literals:
        terms.append(f"{name} eq {literal}")
        if sum(map(len, terms)) + 4 * len(terms) > CLAUSE_CHARACTERS:
            yield f"({' or '.join(terms)})"
            terms = []
    if terms:
        yield f"({' or '.join(terms)})"


def _list(client: Client, own: str) -> dict[str, SeriesInfo]:
    link = ""
    with closing(Reader(strict=False)) as reader:
        while len(reader.described) <= MAX_DATASTREAMS:
            known = len(reader.described)
            with client.page(follow(own, link)) as page:
                if any(reader.read(page.values, key="Datastreams")):
                    return {}  # it answers every path with observations
            link = link_beyond(own, page.link)
            added = len(reader.described) - known
            if not link and added >= SMALL_PAGE:
                link = f"?$skip={len(reader.described)}"
            if not link or not added:
                return reader.described
    raise Denied(f"There are over {MAX_DATASTREAMS:,} Datastreams. Narrow them with a filter.")
