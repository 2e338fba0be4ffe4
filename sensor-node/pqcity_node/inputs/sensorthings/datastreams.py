"""Which Datastreams a source covers, how to ask for just those, and what they say of themselves."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from urllib.parse import quote

from .client import Client, Denied, Missing, Refused
from .dialect import Dialect, sample, target
from .entities import Reader
from .expansion import FALSE
from .pages import SMALL_PAGE, Part, follow, link_beyond
from .series import MULTI, Described, is_component

CLAUSE_CHARACTERS = 2_000  # encoded, a query stays under the 4 kB that some proxies allow
MAX_DATASTREAMS = 20_000

_DETAILS: tuple[dict[str, str], ...] = (
    {
        "$select": "id,name,unitOfMeasurement,observedArea,properties",
        "$expand": "ObservedProperty($select=name),"
        "Thing($select=id;$expand=Locations($select=location))",
    },
    {"$expand": "ObservedProperty,Thing/Locations"},
    {},
)
_MULTI_DETAILS: tuple[dict[str, str], ...] = ({"$expand": "ObservedProperties,Thing/Locations"}, {})


def catalogue(
    client: Client, dialect: Dialect, ids: list[str], condition: str | None
) -> Described | None:
    """The Datastreams among `ids`, if any are given, that meet the condition. None if the service
    answers every path with observations."""
    options, series = {"$filter": condition} if condition else {}, client.address.series
    attempts = [(details | options, [""]) for details in _DETAILS]
    if series.startswith(MULTI):
        attempts = [(details | options, [""]) for details in _MULTI_DETAILS]
    elif ids and not series:
        clauses = list(_any_of("id", map(dialect.literal, ids)))
        attempts[:0] = [(details, clauses) for details, _ in attempts[:2]]
    found = _first_answer(client, dialect, "Datastreams", attempts)
    return {id: found[id] for id in ids if id in found} if ids and found else found


def multi_catalogue(client: Client, dialect: Dialect) -> Described | None:
    attempts = [(details, [""]) for details in _MULTI_DETAILS]
    return _first_answer(client, dialect, "MultiDatastreams", attempts)


def _first_answer(
    client: Client, dialect: Dialect, name: str, attempts: list[tuple[dict[str, str], list[str]]]
) -> Described | None:
    """Each attempt has options, and the clauses that together cover what is wanted."""
    options = {key: value for key, value in client.address.query.items() if not key.startswith("$")}
    path = dialect.path.removesuffix("/Observations")
    if not client.address.series:
        path = dialect.collection(client, name)
        options |= {"$top": str(SMALL_PAGE), "$count": "false"}

    def ask(details: dict[str, str], clauses: list[str]) -> Described | None:
        found: Described = {}
        for clause in clauses:
            if (some := _list(client, target(path, options | details, clause), name)) is None:
                return None
            found |= some
        return found

    for attempt in attempts[:-1]:
        with suppress(Refused):
            return ask(*attempt)
    return ask(*attempts[-1])


def parts(client: Client, dialect: Dialect, ids: list[str]) -> list[Part]:
    """A few queries for many Datastreams, if the service can do that; else one for each."""
    path = dialect.collection(client, "Datastreams")
    if len(ids) > 1 and dialect.filters and FALSE not in dialect.proven:
        clauses = list(_any_of("Datastream/id", map(dialect.literal, ids)))
        try:
            rows = sample(client, dialect.target(clauses[0], top=3))
            if rows and all(row.record.series in ids for row in rows):
                return [Part(clause=clause) for clause in clauses]
            if not rows and not _has_rows(client, dialect, _own_part(path, ids[0])):
                return [Part(clause=clause) for clause in clauses]
        except Refused:
            pass
    return [_own_part(path, id) for id in ids]


def _own_part(collection: str, id: str) -> Part:
    key = id if id.isdecimal() else "'" + quote(id.replace("'", "''"), safe=":") + "'"
    return Part(f"{collection}({key})/Observations", series=id)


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


def _list(client: Client, own: str, name: str) -> Described | None:
    link, listed = "", 0
    with closing(Reader(strict=False)) as reader:
        while len(reader.described) <= MAX_DATASTREAMS:
            with client.page(follow(own, link)) as page:
                if any(reader.read(page.values, key=name)):
                    return None
            link = link_beyond(own, page.link)
            known, listed = listed, sum(not is_component(series) for series in reader.described)
            added = listed - known
            if not link and added >= SMALL_PAGE:
                link = f"?$skip={listed}"
            if not link or not added:
                return reader.described
    raise Denied(f"There are over {MAX_DATASTREAMS:,} Datastreams. Narrow them with a filter.")
