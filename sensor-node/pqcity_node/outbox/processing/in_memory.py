"""Processing with no outbox, for a preview. Open windows are closed at once."""

import math
import sqlite3
from collections.abc import Sequence
from contextlib import closing

from pqcity_core.disk import sqlite

from ...readings.items import Item
from ..schema import MIGRATIONS
from . import Processor, windows


def process_in_memory(items: Sequence[tuple[str, Item]]) -> list[tuple[str, Item]]:
    """Each item stands with its source. Descriptions come before their readings."""
    processor, sent = Processor({}), list[tuple[str, Item]]()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        sqlite.migrate(db, MIGRATIONS, "the preview")
        for source in dict.fromkeys(source for source, _ in items):
            own = processor.describe(db, source, [item for of, item in items if of == source])
            own, _ = processor.place(db, source, own, [])
            unchanged = {id(item.record): item for item in own}
            for record in processor.process(db, source, own, 0).records:
                sent.append((source, unchanged.get(id(record)) or Item(record)))
        windows.make_all_due(db)
        while due := processor.due_windows(db, 0, math.inf):
            sent += [(source, Item(one)) for source in due for one in due[source].records]
    return sent
