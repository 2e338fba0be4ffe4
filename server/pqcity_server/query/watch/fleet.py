"""One look at the server and its nodes."""

from pathlib import Path

from ...store import Database
from .. import nodes as fleet
from . import nodes, server
from .book import Book

TROUBLES = "series_id IS NULL"


def look(db: Database, book: Book, folder: Path, now: float, *, running: bool = True) -> None:
    by_name = {node.node: node for node in fleet.load(db)}
    own = {each.key: each for each in server.find(db, folder, now, running=running)}
    for outvoted in server.of_witnesses(by_name.values(), now):
        own.setdefault(outvoted.key, outvoted)
    found = list(nodes.find(db, book, by_name, now))
    if any(each.kind == "clock" for each in own.values()):  # so no node's clock can be judged
        found = [each for each in found if each.kind != "clock" or each.key in book.open]
    book.hold_only([*own.values(), *found], now, lambda held: nodes.is_moot(held, by_name))
