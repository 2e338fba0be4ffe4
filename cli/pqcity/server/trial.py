"""`pqcity server trial`."""

import sys
import time
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import MAX_RECORD_BYTES, MAX_TRIAL_MESSAGES

from ..options import on_signal
from .options import server_folder, term_options
from .output import json_option, print_json, print_table

if TYPE_CHECKING:
    from pqcity_core.protocol.trial import Pair
    from pqcity_server.query.costs import Time
    from pqcity_server.query.trials import Progress, Result, Shortfall
    from pqcity_server.store import Database

LOOK_SECONDS, LOG_SECONDS = 0.3, 5  # the second is between lines of progress in a file
PAIRS_ACROSS = 3


def _read_pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list["Pair"]:
    from pqcity_core.protocol.keys import standard_name
    from pqcity_core.protocol.trial import Pair

    pairs = []
    for text in texts:
        if len(names := [name.strip() for name in text.split(",")]) != 2:
            raise click.BadParameter(f"{text!r} is no pair, such as ML-KEM-768,ML-DSA-44.")
        try:
            pairs.append(Pair(*map(standard_name, names, Pair._fields)))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return list(dict.fromkeys(pairs))


@click.command()
@server_folder
@term_options("node", "source", "series", "district")
@click.option(
    "--pair",
    "pairs",
    metavar="KEM,SIGNATURE",
    multiple=True,
    required=True,
    callback=_read_pairs,
    help="Repeat it for each pair.",
)
@click.option(
    "--messages",
    type=click.IntRange(1, MAX_TRIAL_MESSAGES),
    default=30,
    show_default=True,
    help="From each node, under each pair.",
)
@click.option(
    "--bytes",
    "payload_bytes",
    type=click.IntRange(0, MAX_RECORD_BYTES),
    default=1000,
    show_default=True,
    help="Of each message's payload.",
)
@click.option(
    "--wait",
    type=click.FloatRange(0),
    help="Seconds after which it stops, as on Ctrl-C.  [default: while any node may still send]",
)
@json_option
def trial(
    folder: Path,
    pairs: list["Pair"],
    messages: int,
    payload_bytes: int,
    wait: float | None,
    as_json: bool,
    **terms: tuple[str, ...],
) -> None:
    """Time pairs on running nodes, which keep their own.

    Exits 1 if no message came."""
    from pqcity_server.config.selection import Selection
    from pqcity_server.control import registry, trial_orders
    from pqcity_server.control.authority import Authority
    from pqcity_server.query import series, trials
    from pqcity_server.store import open_store
    from pqcity_server.store.trials import Plan, parts_of

    if not any(terms.values()):
        raise click.UsageError("A trial costs nodes data, so choose them: --node '*' is all.")
    authority, stop = Authority(folder), Event()
    with open_store(folder) as db:
        chosen = Selection(**terms, since=None, until=None)
        names = sorted(series.chosen_nodes(db, chosen) or ())
        if not (registry.is_running(folder) or db.has_other_workers()):
            raise PqcityError("The server is not running. Start it first.")
        on_signal(stop.set)
        id = trial_orders.start(authority, db, names, Plan(pairs, messages, payload_bytes))
        _follow(db, id, stop, wait)
        trial_orders.stop(db, parts_of(db, id))
        with db.snapshot():
            results, shortfalls = trials.results(db, id), trials.shortfalls(db, id)
    if as_json:
        print_json(
            {
                "messages": messages,
                "payload_bytes": payload_bytes,
                "results": [_as_json(result) for result in results],
                "shortfalls": [
                    each._asdict() | {"pairs": [pair._asdict() for pair in each.pairs]}
                    for each in shortfalls
                ],
            }
        )
    else:
        _print_results(results)
        _print_shortfalls(shortfalls, len(pairs))
    if not results:
        raise PqcityError("No node sent a message.")


def _follow(db: "Database", id: int, stop: Event, wait: float | None) -> None:
    """Until the trial is over or stopped. A server that has stopped too cannot end it."""
    from pqcity_server.query.trials import progress
    from pqcity_server.store.trials import parts_of

    began, shown, show_at, is_terminal = time.monotonic(), "", 0.0, sys.stderr.isatty()
    while True:
        parts, waited = parts_of(db, id), time.monotonic() - began
        state = progress(parts)
        is_late = all((part.due or 0) + LOG_SECONDS < time.time() for part in parts)
        is_last = state.is_over or is_late or stop.is_set() or (wait is not None and waited >= wait)
        line = _progress_line(state, name_unheard=waited > LOG_SECONDS and not is_last)
        if line != shown and (is_terminal or is_last or waited >= show_at):
            click.echo(f"\r\x1b[K{line}" if is_terminal else line, err=True, nl=not is_terminal)
            shown, show_at = line, waited + LOG_SECONDS
        if is_last:
            click.echo(err=True, nl=is_terminal)
            return
        stop.wait(LOOK_SECONDS)


def _progress_line(state: "Progress", *, name_unheard: bool) -> str:
    from pqcity_server.query.words import count

    line = f"{state.received:,} of {count(state.expected, 'message')}"
    if not (name_unheard and state.unheard):
        return line
    who = count(len(state.unheard), "node") if len(state.unheard) > 1 else min(state.unheard)
    minutes = max(1, round((max(state.unheard.values()) - time.time()) / 60))
    return f"{line}; waiting up to {minutes} min to hear from {who}"


def _as_json(result: "Result") -> dict[str, object]:
    from pqcity_server.query.costs import STEPS

    cost = result.cost
    return {
        **cost.pair._asdict(),
        "device": cost.device,
        "nodes": result.nodes,
        "messages": cost.messages,
        "pair_bytes": cost.pair_bytes,
        "wire_bytes": result.wire_bytes,
        "steps_ns": {name: each._asdict() for name, each in zip(STEPS, cost.steps, strict=True)},
        "own_steps_ns": cost.own._asdict(),
        "verdict": cost.verdict.value,
        "ratio": cost.ratio,
    }


def _print_results(results: list["Result"]) -> None:
    from pqcity_server.query.costs import STEPS
    from pqcity_server.query.words import one_line

    steps = [step.replace("_", " ") for step in STEPS]
    labels = "", "nodes", "messages", *steps, "own steps", "rank", "own bytes", "wire bytes"
    for device, group in groupby(results, lambda result: result.cost.device):
        columns = [_column(result) for result in group]
        click.echo(f"On {one_line(device)}")
        for first in range(0, len(columns), PAIRS_ACROSS):
            print_table(zip(labels, *columns[first : first + PAIRS_ACROSS], strict=True))
            click.echo()
    if results:
        click.echo(
            "Times are medians in µs, with 95% intervals. A pair's own steps are encapsulate, "
            "sign,\nverify and decapsulate. Its own bytes are its capsule and its longest "
            "signature."
        )


def _column(result: "Result") -> list[str]:
    cost = result.cost
    counts = [f"{result.nodes:,}", f"{cost.messages:,}"]
    sizes = [f"{size:,}" if size else "" for size in (cost.pair_bytes, result.wire_bytes)]
    return [str(cost.pair), *counts, *map(_time, [*cost.steps, cost.own]), cost.ranking, *sizes]


def _time(time: "Time") -> str:
    median, low, high = (f"{ns / 1000:,.{int(time.median < 100_000)}f}" for ns in time)
    return f"{median} ({low} to {high})"


def _print_shortfalls(shortfalls: list["Shortfall"], pairs: int) -> None:
    """Nodes that fared alike share a line."""
    alike: dict[str, list[str]] = {}
    for each in shortfalls:
        which = f", under {' and '.join(map(str, each.pairs))}" * (len(each.pairs) < pairs)
        alike.setdefault(f"{which}: {each.cause}", []).append(each.node)
    for text, nodes in alike.items():
        click.echo(f"{', '.join(nodes)}{text}")


COMMANDS = [trial]
