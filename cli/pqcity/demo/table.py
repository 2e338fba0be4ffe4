"""The demo's live table."""

import math
import time
from threading import Event

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from pqcity_server.config.selection import Selection
from pqcity_server.control import trial_orders
from pqcity_server.control.authority import Authority
from pqcity_server.query import costs, series, status, timings, trials
from pqcity_server.query.timings import Traffic
from pqcity_server.store import Database, open_store
from pqcity_server.store.trials import Plan, parts_of

from . import proof
from .city import START_SECONDS, City

RECENT_FRAMES, TRIAL_MESSAGES = 200, 30
_CAPTION = "Bytes a reading are medians, and so are the step times, which come from a trial."
_NODE = "KEM", "signature", "transport", "readings", "latest value"
_BYTES = "bytes a reading, as JSON", "bytes a reading, on the wire", "bytes of set-up and health"
_STEPS = [
    *(f"node: {step}" for step in ("encapsulate", "encrypt", "hash", "sign")),
    *(f"server: {step}" for step in ("hash", "verify", "decapsulate", "decrypt")),
]


def watch(city: City, stop: Event, seconds: float | None) -> None:
    """Once every node has spoken, the first tries all their pairs. When that is over and each
    has delivered readings, the replay's proof is made, and `seconds` begin to count."""
    end, give_up_at, trial = math.inf, time.monotonic() + START_SECONDS, None
    needs_proof = city.is_replay
    console = Console(markup=False)
    with open_store(city.server) as db, Live(console=console, auto_refresh=False) as live:
        began = time.time()
        while not stop.wait(0.5) and time.monotonic() < end:
            city.check()
            traffic = {node: timings.of_node(db, node, RECENT_FRAMES) for node in city.nodes}
            live.update(_table(db, traffic), refresh=True)
            heard = [each for each in traffic.values() if each and each.last_time > began]
            if not trial and len(heard) == len(city.nodes):
                pairs = list(dict.fromkeys(each.pair for each in heard))
                plan = Plan(pairs, TRIAL_MESSAGES, trial_orders.PAYLOAD_BYTES)
                trial = trial_orders.start(Authority(city.server), db, city.nodes[:1], plan)
            is_tried = trial and trials.progress(parts_of(db, trial)).is_over
            is_full = is_tried and all(each.readings for each in heard)
            if is_full and needs_proof and proof.is_ready(db, city):
                console.print(proof.write(city), soft_wrap=True, highlight=False)
                needs_proof = False
            is_full = is_full and not needs_proof
            if seconds is not None and (is_full or time.monotonic() > give_up_at):
                end = min(end, time.monotonic() + seconds)
        traffic = {node: timings.of_node(db, node, RECENT_FRAMES) for node in city.nodes}
        live.update(_table(db, traffic))
    console.line()


def _table(db: Database, nodes: dict[str, Traffic | None]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, caption=_CAPTION)
    for node in nodes:
        table.add_column(node, justify="right")
    labels = *_NODE, *_BYTES, *_STEPS
    tried = {cost.pair: cost for cost in costs.of_fleet(db, time.time()) if cost.is_from_trials}
    columns = [
        _column(db, node, own, tried.get(own.pair)) if own else [""] * len(labels)
        for node, own in nodes.items()
    ]
    for label, *cells in zip(labels, *columns, strict=True):
        table.add_row(label, *cells, end_section=label in (_NODE[-1], _BYTES[-1]))
    return table


def _column(db: Database, node: str, own: Traffic, cost: costs.Cost | None) -> list[str]:
    own_series = series.load(db, series.chosen_ids(db, Selection(node=(node,))))
    status.fill(db, own_series)
    values = (f"{each.value:g} {each.unit or ''}" for each in own_series if each.value is not None)
    latest = next(values, "").strip()
    sizes = [f"{n:,.0f}" if n else "" for n in (own.json_bytes, own.wire_bytes, own.other_bytes)]
    times = [f"{step.median / 1000:,.1f} µs" for step in cost.steps] if cost else [""] * len(_STEPS)
    return [*own.pair, own.transport, f"{own.readings:,}", latest, *sizes, *times]
