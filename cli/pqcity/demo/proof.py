"""A proof for the demo's visitor to check: the first node's temperatures of the last day."""

import shlex
import time
from functools import partial

from pqcity_core.protocol.proof import Selection as ProvedRange
from pqcity_server.config.selection import Selection
from pqcity_server.control.roots import load_chain
from pqcity_server.evidence.asking import Prover
from pqcity_server.evidence.prove import prove_range
from pqcity_server.query import readings, series
from pqcity_server.store import Database

from .city import City

SOURCE, TEMPERATURE = "replay", "1"
DAY, HOUR, WAIT_SECONDS = 86_400, 3600, 20


def is_ready(db: Database, city: City) -> bool:
    """Whether the history has come up to the present."""
    now = time.time()
    chosen = Selection(
        node=(city.nodes[0],), series=(TEMPERATURE,), since=now - 3 * HOUR, until=now - 2 * HOUR
    )
    return any(readings.within(db, series.chosen_ids(db, chosen, strict=False), chosen))


def write(city: City) -> str:
    """Returns how to check it."""
    node, now = city.nodes[0], int(time.time())
    span = ProvedRange(SOURCE, TEMPERATURE, now - DAY, now)
    make = partial(prove_range, city.server, node, span)
    path = city.folder / f"{node}.proof"
    path.write_bytes(Prover(city.server).wait_for(lambda last: make(as_it_is=last), WAIT_SECONDS))
    fingerprint = load_chain(city.server)[-1].key.fingerprint.hex()
    return (
        "A proof of a day's temperatures is ready. Check it with\n"
        f"  pqcity verify {shlex.quote(str(path))} --csv --root {fingerprint}\n"
        f"or drop the file on {city.pages}verify.html and paste that fingerprint."
    )
