"""`server label` and `retire`. They write `server.toml`, and the tables follow at once, even if
the server is stopped."""

import time
from pathlib import Path
from typing import Literal

from ..config import edit
from ..config.selection import Selection, before_resets, matches
from ..query import series
from ..query.series import NoMatch, Series
from ..store import Database, open_store
from ..store.names import Names
from . import registry


def set_key(folder: Path, selection: Selection, key: str, value: object) -> None:
    """Of the chosen nodes, or of their series if the selection says more than `node`."""
    with open_store(folder) as db:
        kind: Literal["node", "series"] = "node" if [*selection.terms()] == ["node"] else "series"
        selectors = (_of_nodes if kind == "node" else _of_series)(db, selection)
        with registry.one_at_a_time(folder):
            for selector in selectors:
                settings = edit.set_key(folder, kind, selector, key, value)
        Names(db).label(settings, time.time())


def _of_nodes(db: Database, selection: Selection) -> list[dict[str, str]]:
    """A pattern is kept as typed. A label may change, so the node's name is written for it."""
    names, (term,) = sorted(series.chosen_nodes(db, selection) or ()), selection.node
    return [{"match": each} for each in ([term] if matches(term, names[0]) else names)]


def _of_series(db: Database, selection: Selection) -> list[dict[str, str]]:
    """As typed if that is one id or pattern for each key, and otherwise each series by its ids."""
    if not (chosen := series.chosen(db, selection)):
        raise NoMatch("No series matches. `pqcity server series` lists them.")
    typed = {field: terms[0] for field, terms in selection.terms().items()}
    # After a reset, the same id may be another sensor's, and a source's bare name covers both.
    sources = {(s.node, *before_resets(s.source)) for s in series.load(db)}
    reset = {(node, source) for node, source, number in sources if number > 1}
    is_in_doubt = "series" in typed and any(
        (each.node, before_resets(each.source)[0]) in reset for each in chosen
    )
    is_plain = all(len(terms) == 1 for terms in selection.terms().values()) and all(
        _is_by_id(each, field, term) for each in chosen for field, term in typed.items()
    )
    if is_plain and not is_in_doubt:
        return [typed]
    return [
        each.origin() | {"source": each.source + "#1" * ((each.node, each.source) in reset)}
        for each in chosen
    ]


def _is_by_id(each: Series, field: str, term: str) -> bool:
    own = each.origin()
    return field == "source" or (field in own and matches(term, own[field]))
