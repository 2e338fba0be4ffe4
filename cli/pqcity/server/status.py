"""`pqcity server`: how it is, and what to mend."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option
from .examine import doctor_of_node, wait_option
from .options import server_folder
from .output import Times, json_option, print_json, print_table
from .troubles import trouble_as_json

LISTED = 10


@click.command()
@server_folder
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show the state of ingest, nodes, disk, backups and keys."""
    logging.disable()  # a mistake in server.toml is among the troubles
    times = Times(folder)
    report = _report(folder, times.now)
    if as_json:
        print_json(report)
    else:
        print_table(_lines(report, times))


def _report(folder: Path, now: float) -> dict[str, Any]:
    from pqcity_server import config
    from pqcity_server.control.registry import is_running
    from pqcity_server.query import mutes, nodes, server, watch
    from pqcity_server.store import cursors, open_store

    with open_store(folder, read_only=True) as db:
        found = watch.current(db, folder, now)
        fleet, disk = nodes.load(db, found), server.disk(db, folder, now)
        traffic, targets = server.traffic(db, now), cursors.reports(db, now)
        keys, backup = server.keys(db, now), server.last_backup(db)
        audit, muting = server.tasks(db).get("audit"), mutes.current(db, now)
    running, settings = is_running(folder), config.load(folder)
    # A changed address does not answer until the restart, so the watcher's word stands.
    kinds = {each.kind for each in found if each.about == "server"}
    if "restart" in kinds:
        ingesting = running and kinds.isdisjoint(("ingest", "broker"))
    else:
        ingesting = running and not server.ingest_fault(settings.listen, settings.http_port)
    states = Counter(node.state for node in fleet)
    return {
        "running": running,
        "ingesting": ingesting,
        "troubles": [
            trouble_as_json(each) | {"kind": f"{each.kind} {each.subject}".strip()}
            for each in found
            if each.about == "server"
        ],
        **traffic._asdict(),
        "nodes": {state: states[state] for state in nodes.STATES},
        "nodes_in_trouble": {node.node: node.cause for node in fleet if node.cause},
        "series_troubles": [f"{each.whose}: {each.cause}" for each in found if each.series_id],
        "mutes": [each._asdict() for each in muting],
        "disk": disk._asdict(),
        "last_backup": backup,
        "last_audit": audit and audit._asdict(),
        "keys": [each._asdict() for each in keys],
        "forward": [each._asdict() for each in targets],
    }


def _lines(report: dict[str, Any], times: Times) -> Iterator[tuple[str, str]]:
    from pqcity_server.query.words import count, size, span

    doing = {True: " and ingesting", False: ", but NOT ingesting; run `pqcity server doctor`"}
    yield (
        "server",
        "running" + doing.get(report["ingesting"], "") if report["running"] else "stopped",
    )
    for each in report["troubles"]:
        yield "trouble", f"{each['cause']} (since {times.date(each['since'])})"
    a_minute, day = report["readings_a_second"] * 60, report["readings_last_day"]
    yield "rate", f"{a_minute:,.1f} readings a minute lately, and {day:,} in a day"
    yield "last batch", times.date_and_age(report["last_batch"]) or "none"
    yield (
        "nodes",
        ", ".join(f"{n:,} {state}" for state, n in report["nodes"].items() if n) or "none",
    )
    causes = [f"{node}: {cause}" for node, cause in report["nodes_in_trouble"].items()]
    for title, lines in ("", causes), ("series", report["series_troubles"]):
        yield from ((title * (at == 0), line) for at, line in enumerate(lines[:LISTED]))
        if len(lines) > LISTED:
            yield "", f"and {len(lines) - LISTED:,} more; see `pqcity server troubles`"
    for each in report["mutes"]:
        yield "muted", f"{each['what']}, until {times.date(each['until'])}: {each['reason']}"
    disk = report["disk"]
    yield "disk", f"{size(disk['free'])} free of {size(disk['total'])}; {_outlook(disk)}"
    yield "store", size(disk["store"])
    yield "backup", times.date_and_age(report["last_backup"]) or "none yet"
    if audit := report["last_audit"]:
        yield (
            "audit",
            f"{'passed' if audit['ok'] else 'FAILED'} {times.date_and_age(audit['time'])}",
        )
    for key in report["keys"]:
        age = f"{span(key['age'])} old" + ", retired" * key["retired"]
        yield f"{key['kind']} key", f"{key['algorithm']}, {age}"
    for t in report["forward"]:
        lag = f"{span(t['lag'])} behind, with {count(t['waiting'], 'reading')} waiting"
        counts = "".join(f"; {t[word]:,} {word}" for word in ("refused", "missed") if t[word])
        error = f"; {t['error']}" if t["error"] else ""
        yield "forward", f"{t['name']}: {lag if t['waiting'] else 'up to date'}{counts}{error}"


def _outlook(disk: dict[str, Any]) -> str:
    if disk["days_left"] is not None:
        return f"full in {disk['days_left']:,.0f} days at the store's rate of growth"
    if disk["growth"] is None:
        return "the days until it is full are known after an hour's running"
    return "the store is on PostgreSQL's disk" if disk["growth"] > 0 else "the store is not growing"


@click.command()
@folder_option
@click.argument("node", required=False)
@wait_option
@json_option
def doctor(folder: Path, node: str | None, wait: float | None, as_json: bool) -> None:
    """Test the set-up, and say how to mend each fault.

    It tests settings, ports, broker, database, clock, keys and backups. With a NODE, that node runs
    its own doctor instead. Exits 1 if any test fails."""
    from pqcity_server.doctor import examine

    if node is not None:
        doctor_of_node(folder, node, wait, as_json)
        return
    logging.disable()  # the findings say it all
    findings = list(examine(folder))
    if as_json:
        print_json([each._asdict() for each in findings])
    else:
        print_table(findings)
    if failed := dict.fromkeys(each.subject for each in findings if each.verdict == "FAIL"):
        raise PqcityError(f"Failed: {', '.join(failed)}. Mend the first one first.")


COMMANDS = [status, doctor]
