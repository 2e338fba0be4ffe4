"""What a series is, and which ones a `Selection` chooses.

A line is a series together with those that it continues. Its id is that of the latest of them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from pqcity_core.errors import PqcityError
from pqcity_core.means import KindOfMean

from ..config.derived import origin_of
from ..config.resets import Resets
from ..config.selection import Candidate, NodeIndex, Selection, SeriesIndex
from ..config.series import SeriesRule
from ..store import Database
from .troubles import Trouble

AT_ONCE = 1_000  # series in one statement, so that no reader holds a snapshot for long
_SERIES = """SELECT id, line, node, node_label, source, series, name, property, unit, district,
    latitude, longitude, no_data, high, low, retired, mean_kind, statistic, overlaid FROM series"""
_CANDIDATES = """SELECT s.id, s.node, s.source, s.series, s.name, latest.district
    FROM series s JOIN series_info latest ON latest.id = s.line"""
_AS_SENT = """SELECT s.id, n.name, o.name, s.series, s.name
    FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"""
_NEAR_RESETS = f"{_AS_SENT} WHERE o.node IN (SELECT node FROM source WHERE name LIKE '%#%')"


class NoMatch(PqcityError):
    """A term of a selection matches nothing, which is most often a mistyped name."""


class Series(Struct, gc=False):
    """As the node describes it, with `server.toml` laid over that."""

    id: int
    line: int
    node: str
    node_label: str | None
    source: str
    series: str  # its id at the source
    name: str | None
    property: str | None
    unit: str | None
    district: str | None
    latitude: float | None
    longitude: float | None
    no_data: float | None
    high: float | None
    low: float | None
    retired: int
    mean_kind: KindOfMean = "arithmetic"
    statistic: str | None = None  # of its windows
    overlaid: int = 0  # 1 if it has a calibration, a valid range or a mark
    earlier: list["Series"] = []  # those that it continues, once `as_lines` has joined them
    first_hour: int | None = None  # from `first_hours`, for whoever needs it
    # How it is doing. These stay as they are here until `status.fill` sets them.
    last_time: float | None = None
    value: float | None = None  # at that time
    state: str = "empty"
    cadence: float | None = None  # the usual wait between readings
    troubles: list[Trouble] = []
    own_place: tuple[float, float] | None = None  # from `places.fill`
    apart: tuple[str, ...] = ()  # from `namesakes.tell_apart`

    def title(self) -> str:
        """What people are shown, even if it has no name."""
        return self.name or self.property or f"Series {self.series}"

    def full_title(self, *beside: str | None) -> str:
        """With what tells it from others of that name, less what is already shown `beside` it."""
        return " · ".join([self.title(), *(word for word in self.apart if word not in beside)])

    def place(self) -> tuple[float, float] | None:
        """Its latitude and longitude: those that its readings last brought, or else its own."""
        if self.own_place or self.latitude is None or self.longitude is None:
            return self.own_place
        return self.latitude, self.longitude

    def origin(self) -> dict[str, str]:
        """Together these name it, whatever id a restore gives it."""
        return {"node": self.node, "source": self.source, "series": self.series}

    def parts(self) -> list["Series"]:
        return [self, *self.earlier]

    def part_ids(self) -> set[int]:
        return {part.id for part in self.parts()}

    def whose(self, part: "Series") -> str:
        """Tells one of its parts from the others, if it has any. The public knows of no node."""
        if not self.earlier:
            return ""
        is_earlier = part.id != self.id
        if not part.node:
            return "an earlier series" if is_earlier else "the latest series"
        source = f", {part.source}" * (part.node == self.node and part.source != self.source)
        return f"{'earlier ' * is_earlier}series {part.series} of {part.node}{source}"

    def began(self) -> int | None:
        """The first hour of any of its parts, once `fill_first_hours` has set them."""
        hours = (part.first_hour for part in self.parts())
        return min((hour for hour in hours if hour is not None), default=None)

    def words(self) -> Iterator[str | None]:
        """All by which a search finds it."""
        for part in self.parts():
            yield from (part.title(), part.property, part.unit, part.district)
            yield from (part.node, part.node_label, part.source, part.series)


def load(db: Database, ids: Collection[int] | None = None) -> list[Series]:
    """All, or those of `ids` that exist, in order of id."""
    if ids is None:
        return [each for some in walk(db) for each in some]
    rows = db.among(f"{_SERIES} WHERE id IN {{}} ORDER BY id", sorted(set(ids)))[0]
    return [Series(*row) for row in rows]


def walk(db: Database, after: int = 0) -> Iterator[list[Series]]:
    """In order of id, and in flat memory."""
    while rows := db.rows(f"{_SERIES} WHERE id > ? ORDER BY id LIMIT {AT_ONCE}", after):
        yield (some := [Series(*row) for row in rows])
        after = some[-1].id


def all_ids(db: Database) -> set[int]:
    return {id for (id,) in db.rows("SELECT id FROM series_info")}


def nameless_ids(db: Database) -> set[int]:
    return {id for (id,) in db.rows("SELECT id FROM series_info WHERE name IS NULL")}


def first_hours(db: Database, ids: Collection[int]) -> dict[int, int | None]:
    """The start of the first hour in which each has a reading."""
    first = "(SELECT min(hour) FROM hourly WHERE series_id = s.id)"
    return dict(db.among(f"SELECT id, {first} FROM series_info s WHERE id IN {{}}", list(ids))[0])


def fill_first_hours(db: Database, lines: Iterable[Series]) -> None:
    parts = [part for line in lines for part in line.parts()]
    found = first_hours(db, {part.id for part in parts}) if parts else {}
    for part in parts:
        part.first_hour = found.get(part.id)


def whole_lines(db: Database, ids: Collection[int]) -> set[int]:
    """These series, and all that they continue or are continued by."""
    query = "SELECT coalesce(line, id) FROM series_info WHERE id IN {}"
    lines = {line for (line,) in db.among(query, list(ids))[0]}
    query = "SELECT id FROM series_info WHERE coalesce(line, id) IN {}"
    return {id for (id,) in db.among(query, list(lines))[0]}


def as_lines(series: Iterable[Series]) -> list[Series]:
    """Those that no other continues, each with the `earlier` ones of its line."""
    series = list(series)
    earlier = defaultdict[int, list[Series]](list)
    for each in series:
        if each.line != each.id:
            earlier[each.line].append(each)
    latest = [each for each in series if each.line == each.id]
    for each in latest:
        each.earlier = earlier.get(each.id, [])
    return latest


def lines(db: Database, ids: Collection[int] | None = None) -> list[Series]:
    """All lines, or those that hold one of these series."""
    return as_lines(load(db, None if ids is None else whole_lines(db, ids)))


def chosen_ids(
    db: Database,
    selection: Selection,
    *,
    strict: bool = True,
    erased: Collection[tuple[str, str, str]] = (),
) -> set[int] | None:
    """None for all. With `strict`, a term that matches nothing raises `NoMatch`. A series is in
    the district of its line.

    `erased` has nodes, sources and ids of series that may be gone. Such an id goes on hiding the
    names on its node, so that an erasure which is run again takes no other series."""
    if not selection.limits_series():
        return None
    nodes = node_index(db)
    candidates = [Candidate(*row) for row in db.rows(_CANDIDATES)]
    gone = {-at: Candidate(-at, *origin, name=None) for at, origin in enumerate(erased, 1)}
    index = SeriesIndex(nodes, [*candidates, *gone.values()])
    for field, terms in selection.terms().items() if strict else ():
        for term in terms:
            if not (found := nodes.find(term) if field == "node" else index.find(field, term)):
                raise _no_match(field, term, candidates)
            if field == "series" and found <= gone.keys():
                raise NoMatch(
                    f"There is no series {term!r} left: it was erased. If you mean another "
                    "series of that name, give its id."
                )
    return index.select(selection) - gone.keys()


def chosen(db: Database, selection: Selection, *, strict: bool = True) -> list[Series]:
    """Each chosen series by itself, without the others of its line."""
    return load(db, chosen_ids(db, selection, strict=strict))


def continued_by(db: Database, some: Collection[Series]) -> list[Series]:
    """The other series whose readings are shown under the name of one of these."""
    ids = {each.id for each in some}
    return [each for each in load(db, whole_lines(db, ids) - ids) if each.line in ids]


def chosen_as_shown(db: Database, selection: Selection) -> list[Series]:
    """The chosen series, and the earlier ones that are shown under their names."""
    some = chosen(db, selection)
    return some + continued_by(db, some)


def chosen_lines(db: Database, selection: Selection, *, strict: bool = True) -> set[int] | None:
    """The ids of the chosen series and of all the others in their lines, or None for all."""
    ids = chosen_ids(db, selection, strict=strict)
    return None if ids is None else whole_lines(db, ids)


def reassigned(db: Database, selection: Selection) -> set[int]:
    """The series that the selection matches only because a service reset its ids, and gave an id
    that the selection names to another sensor. One whose name has not come yet is among them."""
    sent = [Candidate(*row) for row in db.rows(_NEAR_RESETS)] if selection.series else []
    if not sent:
        return set()
    index, resets = SeriesIndex(node_index(db), sent), Resets(sent)
    found, meant = set[int](), set[int]()
    for term in selection.series:
        ids = index.select(Selection(node=selection.node, source=selection.source, series=(term,)))
        found |= ids
        meant |= resets.without_reassigned(SeriesRule(series=term), ids)
    return found - meant


def candidates_of(lines: Iterable[Series]) -> Iterator[Candidate]:
    """Every series of these lines, each in the district of its line."""
    for line in lines:
        for part in line.parts():
            yield Candidate(part.id, part.node, part.source, part.series, part.name, line.district)


def chosen_among(db: Database, lines: Iterable[Series], selection: Selection) -> set[int]:
    """As `chosen_ids`, but quicker, for a caller who has all lines at hand. Any term may miss."""
    nodes = node_index(db) if selection.node else NodeIndex({})
    return SeriesIndex(nodes, candidates_of(lines)).select(selection)


def chosen_nodes(db: Database, selection: Selection, *, strict: bool = True) -> set[str] | None:
    """The names of the chosen nodes, or None for all. Terms for series choose their nodes."""
    if selection.terms().keys() - {"node"}:
        return {each.node for each in chosen(db, selection, strict=strict)}
    if not selection.node:
        return None
    nodes = node_index(db)
    for term in selection.node if strict else ():
        if not nodes.find(term):
            raise _no_match("node", term, ())
    return set().union(*map(nodes.find, selection.node))


def node_index(db: Database) -> NodeIndex:
    return NodeIndex(dict(db.rows("SELECT name, label FROM node")))


def _no_match(field: str, term: str, candidates: Iterable[Candidate]) -> NoMatch:
    advice = f"See `pqcity server {'nodes' if field == 'node' else 'series'}`."
    if field == "district":
        known = sorted({repr(each.district) for each in candidates if each.district})
        advice = f"Those that have series are: {', '.join(known) or 'none'}."
    return NoMatch(f"There is no {'series' if field == 'name' else field} {term!r}. {advice}")


def as_sent(db: Database, some: Collection[Series]) -> dict[int, Candidate]:
    """By id, under the names that their nodes sent."""
    rows = db.among(_AS_SENT + " WHERE s.id IN {}", [each.id for each in some])[0]
    return {sent.id: sent for sent in (Candidate(*row) for row in rows)}


def with_derived(db: Database, some: list[Series]) -> list[Series]:
    """These, and the statistics and increases that their nodes send in their place."""
    raw = {(each.node, each.source, each.series) for each in some}
    query = (
        "SELECT id FROM series_info WHERE source IN (SELECT source FROM series_info WHERE id IN {})"
    )
    beside = load(db, [id for (id,) in db.among(query, [each.id for each in some])[0]])
    origins = {id: origin_of(sent).measured for id, sent in as_sent(db, beside).items()}
    ids = {each.id for each in some}
    ids |= {id for id, of in origins.items() if (of.node, of.source, of.series) in raw}
    return [each for each in beside if each.id in ids]
