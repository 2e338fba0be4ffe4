"""The lists. An address holds the search (`q`), the filter (`show`), `sort` and `page`, and for
nodes and series the terms of a selection."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from flask import Blueprint, request
from werkzeug.exceptions import BadRequest

from ....config.selection import FIELDS, Selection
from ....query.kinds import RANKS
from ....query.nodes import Node
from ....query.search import Catalogue, alphabetical
from ....query.series import Series, chosen_lines, chosen_nodes
from ..visitors import Audience, open_to
from .site import Site

T = TypeVar("T")
ROWS = 50
MAX_SEARCH = 200  # characters
MAX_TERMS, MAX_TERM = 100, 500
_STATES = ("silent", "misdated", "active", "new", "enrolled", "empty", "retired", "revoked")
Sorts = Mapping[str, Callable[[Any], Any]]  # the first is the default; a key of None comes last


class Listing(NamedTuple):
    rows: list[Any]  # of this page
    found: int
    counts: Counter[str]  # of each tag, among all that the search finds
    matches: int  # how many that is
    search: str
    show: str
    sort: str  # with "-" in front for falling order
    page: int
    pages: int
    first: int  # the number of this page's first row


def urgency(item: Node | Series) -> tuple[int, int, float]:
    """The gravest trouble first, and among equals the newest."""
    rank, since = min(((t.rank, -t.since) for t in item.troubles), default=(len(RANKS), 0))
    return rank, _STATES.index(item.state) * (not item.troubles), since


def _by(*fields: str) -> Sorts:
    return {field: attrgetter(field) for field in fields}


def _in_own_order(_: object) -> int:
    return 0


_OF_BOTH: Sorts = {"state": urgency, "name": _in_own_order, **_by("district")}
SORTS: dict[str, Sorts] = {
    "nodes": {
        **_OF_BOTH,
        **_by("backlog", "lost", "last_seen"),
        "pair": lambda node: node.kem and (node.kem, node.signature),
    },
    "series": {**_OF_BOTH, **_by("value", "last_time"), "node": lambda s: alphabetical(s.node)},
    "districts": _by("property", "district", "series", "low", "mean", "high"),
    "refusals": {"kind": _in_own_order, **_by("reason", "node", "frames", "time")},
}


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/series")
    @open_to(Audience.PUBLIC)
    def series_list() -> str:
        return whole_list("series")

    @blueprint.get("/<any(nodes, districts, refusals):name>")
    @open_to(Audience.DISTRICTS)
    def whole_list(name: str) -> str:
        city = site.overview()
        catalogue = getattr(city, name)
        selection = asked_selection() if name in ("nodes", "series") else Selection()
        if selection.limits_series():
            choose = chosen_nodes if name == "nodes" else chosen_lines
            with site.connect() as db:
                chosen = choose(db, selection, strict=False) or ()
            key = attrgetter("node" if name == "nodes" else "id")
            catalogue = catalogue.only(lambda item: key(item) in chosen)
        listing = _listing(catalogue, SORTS[name])
        return site.render(f"{name}.html", city.time, listing=listing, terms=selection.terms())


def asked_search(key: str = "q") -> str:
    if len(search := request.args.get(key, "").strip()) > MAX_SEARCH:
        raise BadRequest(f"A search may have up to {MAX_SEARCH} characters.")
    return search


def asked_selection() -> Selection:
    terms = {field: tuple(filter(None, request.args.getlist(field))) for field in FIELDS}
    every = [term for given in terms.values() for term in given]
    if len(every) > MAX_TERMS or any(len(term) > MAX_TERM for term in every):
        raise BadRequest(f"An address may have {MAX_TERMS} names of up to {MAX_TERM} characters.")
    return Selection(**terms, since=None, until=None)


def _listing(catalogue: Catalogue[T], sorts: Sorts) -> Listing:
    """A page past the end is the last one, since a list may shrink under a shared address."""
    search, show = asked_search(), request.args.get("show", "")
    sort = request.args.get("sort") or next(iter(sorts))
    if not (key := sorts.get(sort.removeprefix("-"))):
        raise BadRequest(f"This list sorts by {', '.join(sorts)}.")
    found = catalogue.find(search, show)
    keys = [key(item) for item in found]
    order = sorted((at for at, each in enumerate(keys) if each is not None), key=keys.__getitem__)
    order = order[::-1] if sort.startswith("-") else order
    order += (at for at, each in enumerate(keys) if each is None)
    pages = max(math.ceil(len(found) / ROWS), 1)
    page = min(max(request.args.get("page", 1, int), 1), pages)
    start = (page - 1) * ROWS
    return Listing(
        [found[at] for at in order[start : start + ROWS]],
        len(found),
        catalogue.count_tags(search),
        len(catalogue.find(search)) if show else len(found),
        search,
        show,
        sort,
        page,
        pages,
        start + 1,
    )
