"""Release 1.0 kept the text of its waiting notices in `keys/`, out of an erasure's reach.

Troubles that came and went untold move to the history. The watcher finds those that still hold.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from msgspec import Struct, json

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from ..query.troubles import Trouble
from ..store import Database, hearing, troubles

FILE = "keys/notices.json"
_SERIES = "SELECT id, node FROM series WHERE node = ? AND source = ? AND series = ?"
_OF_SERIES = {"high": ("limit", "high"), "low": ("limit", "low"), "series": ("silent", "")}
_OF_NODES = {
    "silent": "silent",
    "backlog": "backlog",
    "node-disk": "disk",
    "refusals": "suspicious",
}


class _Event(Struct, frozen=True):
    kind: str
    subject: str
    raised: bool
    time: float
    text: str


class _State(Struct):
    queues: dict[str, dict[str, list[_Event]]] = {}  # by recipient, and then by alarm


def carry_over(folder: Path, db: Database) -> None:
    state = _State()
    if not (folder / FILE).exists():
        return
    with suppress(PqcityError):  # that release, too, started afresh on a damaged file
        state = files.load(folder / FILE, _State)
    if hearing.read(db) and (over := list(_came_and_went(db, state))):
        with db.transaction():
            troubles.write(db, over)
    files.erase(folder / FILE)


def _came_and_went(db: Database, state: _State) -> Iterator[Trouble]:
    alarms = [events for queue in state.queues.values() for events in queue.values()]
    pairs = {pair for events in alarms for pair in pairwise(events) if pair[0].raised}
    for began, ended in sorted(pairs, key=lambda pair: pair[1].time):
        trouble = Trouble("", began.text, began.time, ended=ended.time, outcome=ended.text)
        if began.kind in _OF_SERIES:
            if not (series := db.row(_SERIES, *json.decode(began.subject))):
                continue  # it was erased
            trouble.series_id, trouble.node = series
            trouble.kind, trouble.subject = _OF_SERIES[began.kind]
        elif began.kind in _OF_NODES:
            trouble.kind, trouble.node = _OF_NODES[began.kind], began.subject
        elif began.kind == "server":
            trouble.kind, _, trouble.subject = began.subject.partition(" ")
        else:
            trouble.kind, trouble.subject = "forward-loss", began.subject
        yield trouble
