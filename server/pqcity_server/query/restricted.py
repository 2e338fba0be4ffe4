"""The store as somebody sees it who may not see everything.

A `Restricted` connection puts a `WITH` clause before each statement. There the name of every table
and view stands for just the rows that lie in the `Share`, so no query can forget the restriction.
A table or view with no entry in `_ROWS` is empty.

A series is shown only together with the latest of its line, whose name and id the line has. A
node's state, errors and troubles speak of all its series, so they are shown only if all those are.
Likewise the troubles of a line's means, which count over all of the line.
`restricted_overview` finds those afresh for a line that is shown in part.
The public learns no node and no source, since a source is often an address or a path.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..config.selection import fold, matches
from ..store import Database, Row
from ..store.sqlite import Draft
from .kinds import CROSSINGS, OF_MEANS


class Share(NamedTuple):
    """The series of some districts or, with none, those that are public."""

    districts: tuple[str, ...] = ()  # names or patterns, as in a `Selection`
    unless_private: bool = False  # a series is public unless it says `public = false`

    @property
    def is_public(self) -> bool:
        return not self.districts


# Of series. The words of `unit` speak of other series, and only an operator can act on `times`.
SHOWN_TROUBLES = ("silent", "stuck", *CROSSINGS)
_OF_SERIES = "(SELECT 1 FROM shown_series WHERE shown_series.id = t.{}) = 1"
_OF_NODE = "(SELECT 1 FROM shown_node WHERE shown_node.{} = t.{}) = 1"
_TROUBLE = (
    f"CASE WHEN t.series_id IS NULL THEN {_OF_NODE.format('name', 'node')} ELSE t.kind IN "
    f"{SHOWN_TROUBLES} AND {_OF_SERIES.format('series_id')} AND (t.kind NOT IN {OF_MEANS}"
    " OR t.series_id NOT IN (SELECT line FROM partly_shown)) END"
)
_WITH_SERIES_ID = (
    "reading reading_text line_reading hourly line_hourly hourly_figure line_figure expired_sum"
    " expired_keys line_overlap overlay series_status"
)
_HAS_SHOWN_SERIES = (
    "EXISTS (SELECT 1 FROM {{real}}source o, shown_series s WHERE o.node = {} AND s.source = o.id)"
)
_PUBLIC_ROWS = {  # each is a condition on the row `t`
    **dict.fromkeys(("series", "series_info"), _OF_SERIES.format("id")),
    **dict.fromkeys(_WITH_SERIES_ID.split(), _OF_SERIES.format("series_id")),
    **dict.fromkeys(("trouble", "troubles"), _TROUBLE),
    "correction": "(SELECT 1 FROM {real}reading r, shown_series s"
    " WHERE r.id = t.reading AND s.id = r.series_id) = 1",
    "batch": "EXISTS (SELECT 1 FROM shown_series s WHERE s.source = t.source)",
    "mark": "EXISTS (SELECT 1 FROM {real}node n WHERE n.name = t.node AND "
    f"{_HAS_SHOWN_SERIES.format('n.id')})",
    "watcher": "1 = 1",
}
_ROWS = _PUBLIC_ROWS | {
    "source": "EXISTS (SELECT 1 FROM shown_series s WHERE s.source = t.id)",
    "node": f"({_OF_NODE.format('id', 'id')} OR {_HAS_SHOWN_SERIES.format('t.id')})",
    **dict.fromkeys(("nodes", "refusal"), _OF_NODE.format("name", "node")),
    **dict.fromkeys(
        ("heartbeat", "node_settings", "backlog_history"), _OF_NODE.format("id", "node")
    ),
    "traffic": "t.node + 0 IN (SELECT id FROM shown_node)",  # too many rows to ask for each
}
_HIDDEN_FROM_PUBLIC = {"node": "''", "source": "''", "node_label": "CAST(NULL AS TEXT)"}
_NAME_NODES = ("series", "trouble", "troubles")
# Where series overlap, these leave out one's rows for another's. Each may read those before it.
_OF_LINES = ("line_overlap", "line_hourly", "line_reading", "line_figure")
_OWN_WITH = re.compile(r"\s*WITH\b", re.IGNORECASE)


class Restricted(Database):
    """Closing it closes `whole`."""

    def __init__(self, whole: Database, share: Share) -> None:
        self.whole, self.share, self.dialect = whole, share, whole.dialect
        self._districts: Sequence[str | None]
        self._districts = districts_in(whole, share) or [None]  # SQL has no empty list

    def run(self, sql: str, values: Sequence[object]) -> tuple[list[Row], int]:
        named, lines = _named(sql), ""
        if not named.isdisjoint(_OF_LINES) and self.shows_part_of_a_line:
            lines = _views_of_lines()
            named = (named | _named(lines)).difference(_OF_LINES)
        clause = _clause(self.dialect.name, self.share, len(self._districts), named) + lines
        own_with = _OWN_WITH.match(sql)
        rest = f", {sql[own_with.end() :]}" if own_with else sql
        return self.whole.run(f"WITH {clause} {rest}", (*self._districts, *values))

    @cached_property
    def shows_part_of_a_line(self) -> bool:
        query = "SELECT 1 FROM partly_shown p, shown_series s WHERE s.id = p.line LIMIT 1"
        return bool(self.row(query))

    def snapshot(self) -> AbstractContextManager[None]:
        return self.whole.snapshot()

    def chunks(self, query: str) -> Iterator[list[Row]]:
        yield self.rows(query)

    def close(self) -> None:
        self.whole.close()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a restricted connection only answers queries")

    transaction = version = migrate = reserve_ids = skip_ids = size = purge = _refuse


def whole(db: Database) -> Database:
    """The same connection without its restriction, for a query whose rows are not shown as is."""
    return db.whole if isinstance(db, Restricted) else db


def series_ids(db: Database) -> set[int] | None:
    """Those that the connection shows, or None if it shows all."""
    if not isinstance(db, Restricted):
        return None
    return {id for (id,) in db.rows("SELECT id FROM shown_series")}


@cache
def relations() -> dict[str, list[str]]:
    """The columns of each of the schema's tables and views."""
    query = """SELECT t.name, group_concat(c.name) FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite%' GROUP BY t.name"""
    with Draft(Path(":memory:")) as blank:
        return {name: columns.split(",") for name, columns in blank.rows(query)}


def _named(sql: str) -> frozenset[str]:
    return frozenset(relations().keys() & re.findall(r"[a-z_]+", sql.lower()))


@cache
def _views_of_lines() -> str:
    """The end of a clause that builds them from the shown rows, so no hidden one displaces any."""
    with Draft(Path(":memory:")) as blank:
        made = dict[str, str](blank.rows("SELECT name, sql FROM sqlite_master WHERE type = 'view'"))
    selects = ((name, made[name][made[name].index("SELECT") :]) for name in _OF_LINES)
    return "".join(f",\n{name} AS NOT MATERIALIZED ({select})" for name, select in selects)


def districts_in(db: Database, share: Share) -> list[str]:
    """As the tables spell them."""
    query = "SELECT district FROM series_info UNION SELECT district FROM node"
    names = [name for (name,) in db.rows(query) if name] if share.districts else []
    terms = [fold(term) for term in share.districts]
    return [name for name in names if any(matches(term, fold(name)) for term in terms)]


@lru_cache(1024)
def _clause(dialect: str, share: Share, districts: int, named: frozenset[str]) -> str:
    """PostgreSQL takes a name inside its own definition for the table, and SQLite needs `main.`"""
    parts = [_helpers(share, districts)]
    for name in sorted(named):
        rows = (_PUBLIC_ROWS if share.is_public else _ROWS).get(name, "1 = 0")
        select = f"SELECT {_columns(name, share)} FROM {{real}}{name} t WHERE {rows}"
        parts.append(f"{name} AS NOT MATERIALIZED ({select})")
    return ",\n".join(parts).format(real="main." if dialect == "sqlite" else "")


def _helpers(share: Share, districts: int) -> str:
    if share.is_public:
        own = latest = f"coalesce({{0}}.public, {share.unless_private:d}) = 1"
    else:
        latest = "{0}.district IN (SELECT name FROM shown_district)"
        own = f"({{0}}.district IS NULL OR {latest})"
    return f"""shown_district (name) AS (VALUES {", ".join(["(CAST(? AS TEXT))"] * districts)}),
    shown_series AS NOT MATERIALIZED (SELECT s.id, s.source FROM {{real}}series_info s
        WHERE CASE WHEN s.line_rank = 0 THEN {latest.format("s")} ELSE {own.format("s")}
        AND (SELECT {latest.format("l")} FROM {{real}}series_info l WHERE l.id = s.line) END),
    partly_shown AS NOT MATERIALIZED (SELECT p.line FROM {{real}}series_info p
        WHERE p.line_rank > 0 AND p.line IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM shown_series s WHERE s.id = p.id)),
    shown_node AS NOT MATERIALIZED (SELECT n.id, n.name FROM {{real}}node n
        WHERE CASE WHEN n.district IS NULL
            THEN {"1 = 0" if share.is_public else _HAS_SHOWN_SERIES.format("n.id")}
            ELSE n.district IN (SELECT name FROM shown_district) END
        AND NOT EXISTS (SELECT 1 FROM {{real}}source o, {{real}}series_info i
            WHERE o.node = n.id AND i.source = o.id
            AND NOT EXISTS (SELECT 1 FROM shown_series s WHERE s.id = i.id)))"""


def _columns(name: str, share: Share) -> str:
    columns = relations()[name]
    if name == "batch":  # its counts cover other series
        masks = {each: "CAST(NULL AS BIGINT)" for each in columns if each not in ("id", "time")}
    elif name == "mark":  # only its reason is read, by the id that a shown series' overlay gives
        masks = {"node": "''", "event": "NULL"}
    elif share.is_public and name in _NAME_NODES:
        masks = _HIDDEN_FROM_PUBLIC
    else:
        return "t.*"
    return ", ".join(f"{masks.get(each, f't.{each}')} AS {each}" for each in columns)
