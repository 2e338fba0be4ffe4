"""`pqcity server`: listing nodes, series and the cryptography in use."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import server_folder, term_options
from .output import Times, json_option, print_json, print_table
from .troubles import trouble_as_json

if TYPE_CHECKING:
    from pqcity_server.query.nodes import Node
    from pqcity_server.query.series import Series

NAMED_USERS = 5
REFUSAL_HOURS = 7 * 24


@click.command()
@server_folder
@click.argument("name", required=False)
@click.option("--trouble", is_flag=True, help="Only the nodes that are in trouble.")
@json_option
def nodes(folder: Path, name: str | None, trouble: bool, as_json: bool) -> None:
    """List the fleet, or show one node in full.

    NAME may also be a label, or a pattern for the nodes to list."""
    from pqcity_server.config.selection import Selection, is_pattern
    from pqcity_server.control.registry import unknown_node
    from pqcity_server.query import nodes as fleet
    from pqcity_server.query import refusals, watch
    from pqcity_server.query.series import chosen_nodes
    from pqcity_server.store import open_store

    times = Times(folder)
    with open_store(folder, read_only=True) as db:
        names = chosen_nodes(db, Selection(node=() if name is None else (name,)), strict=False)
        if name is not None and not names:
            raise unknown_node(name)
        only = min(names) if names and len(names) == 1 and not is_pattern(name) else None
        found = fleet.load(db, watch.current(db, folder, times.now, of_series=False), only)
        if only is None:
            found = [each for each in found if names is None or each.node in names]
            return _list_nodes([n for n in found if n.cause or not trouble], times, as_json)
        sources = fleet.sources(db, found[0])
        refused = refusals.recent(db, times.now, REFUSAL_HOURS, only)
    if as_json:
        frames = [
            {
                "reason": r.reason,
                "suspicious": bool(r.suspicious),
                "count": r.frames,
                "last_time": r.time,
            }
            for r in refused
        ]
        more = {"sources": [each._asdict() for each in sources], "refusals": frames}
        return print_json(_as_json(found[0]) | more)
    _show_node(found[0], times)
    click.echo("\n" * bool(sources), nl=False)
    print_table(
        ((s.source, s.series, times.date(s.last_time), s.error) for s in sources),
        ("source", "series", "last reading", "error"),
    )
    click.echo("\n" * bool(refused), nl=False)
    return print_table(
        ((r.reason, f"{r.frames:,}", times.date(r.time)) for r in refused),
        ("refused in a week", "frames", "latest"),
    )


def _as_json(node: "Node") -> dict[str, Any]:
    from msgspec.structs import asdict

    troubles = [trouble_as_json(each) for each in node.troubles]
    fields = asdict(node) | {"troubles": troubles, "cause": node.cause}
    del fields["id"]
    return fields


def _list_nodes(found: list["Node"], times: Times, as_json: bool) -> None:
    from pqcity_server.query.words import span

    if as_json:
        return print_json(list(map(_as_json, found)))
    head = ["node", "state", "last seen", "kem", "signature", "backlog", "lost", "quarantined"]
    rows = [
        (
            n.node,
            n.state,
            times.date(n.last_seen),
            n.kem,
            n.signature,
            n.backlog and f"{n.backlog} ({span(times.now - (n.last_heartbeat or 0))} ago)",
            n.lost,
            n.quarantined,
            f"{n.settings}, but for {n.settings_overridden}"
            if n.settings_overridden
            else n.settings,
            n.update,
            n.label,
            n.cause and n.cause + f" (+{len(n.troubles) - 1} more)" * (len(n.troubles) > 1),
        )
        for n in found
    ]
    head += "settings", "update", "label", "trouble"
    return print_table(rows, head) if rows else click.echo("None.")


def _show_node(n: "Node", times: Times) -> None:
    from pqcity_server.query.words import count, size, span

    oldest = f", the oldest {span(n.backlog_age)} old" if n.backlog and n.backlog_age else ""
    refused = f": {n.settings_error}" if n.settings_error else ""
    facts = [
        ("node", n.node),
        ("label", n.label),
        ("district", n.district),
        ("state", f"{n.state} since {times.date_and_age(n.since)}"),
        *(("trouble", f"{each.cause} (since {times.date(each.since)})") for each in n.troubles),
        ("last seen", times.date_and_age(n.last_seen)),
        ("enrolled", times.date(n.enrolled)),
        ("pair", n.kem and f"{n.kem} + {n.signature}"),
        ("settings", n.settings and f"{n.settings} since {times.date(n.settings_since)}{refused}"),
        ("node.toml overrides", n.settings_overridden),
        ("device", n.device),
        ("version", n.version),
        ("update", n.update and f"{n.update}. {n.update_reason or ''}"),
        ("heartbeat", times.date_and_age(n.last_heartbeat)),
    ]
    if n.last_heartbeat:
        facts += [
            ("backlog", count(n.backlog or 0, "reading") + oldest),
            ("lost", count(n.lost or 0, "reading")),
            ("last loss", n.loss),
            ("quarantined", count(n.quarantined or 0, "reading")),
            ("disk", None if n.disk_free is None else f"{size(n.disk_free)} free"),
            ("temperature", None if n.temperature is None else f"{n.temperature:.0f} °C"),
        ]
    print_table(fact for fact in facts if fact[1])


@click.command()
@server_folder
@click.argument("words", nargs=-1)
@term_options("node", "source", "series", "district")
@click.option("--name", multiple=True, help="Words in the series' name, or a pattern.")
@json_option
def series(
    folder: Path, words: tuple[str, ...], name: tuple[str, ...], as_json: bool, **terms: Any
) -> None:
    """Find series, with the latest value of each.

    Each of WORDS may be in the node, its label, the source, name, district, property, unit
    or state."""
    from pqcity_server.config.selection import Selection, is_pattern
    from pqcity_server.query.overview import find_series
    from pqcity_server.store import open_store

    names = (*name, *(f"*{each}*" for each in name if not is_pattern(each)))
    selection, times = Selection(name=names, **terms), Times(folder)
    with open_store(folder, read_only=True) as db:
        found = find_series(db, folder, times.now, selection, " ".join(words))
    if as_json:
        return print_json([_series_as_json(each) for each in found])
    rows = [
        (
            s.id,
            s.node,
            s.source,
            s.series,
            s.name,
            s.district,
            None if s.value is None else f"{s.value:.12g}",
            s.unit,
            times.date(s.last_time),
            _remark(s),
        )
        for s in found
    ]
    head = "id", "node", "source", "series", "name", "district", "value", "unit", "time", "note"
    return print_table(rows, head) if rows else click.echo("No series matches.")


def _series_as_json(s: "Series") -> dict[str, Any]:
    from msgspec.structs import asdict

    troubles = [trouble_as_json(each) for each in s.troubles]
    fields = asdict(s) | {"retired": bool(s.retired), "troubles": troubles}
    del fields["earlier"], fields["first_hour"]
    return fields


def _remark(s: "Series") -> str:
    if s.line != s.id:
        return f"continued by id {s.line}"
    return "retired" if s.retired else " ".join(each.cause for each in s.troubles)


@click.command()
@server_folder
@click.option("--json/--table", "as_json", default=True, help="CycloneDX, or a table for people.")
def inventory(folder: Path, as_json: bool) -> None:
    """Print a CycloneDX bill of each node's cryptography."""
    from pqcity_server.control import moves
    from pqcity_server.control.authority import Authority
    from pqcity_server.publish.inventory import bill
    from pqcity_server.query.inventory import uses, with_foundations
    from pqcity_server.store import open_store

    authority = Authority(folder)
    identities = {c.enrolled.node: c.identity.algorithm for c in authority.ledger.active_cards()}
    with open_store(folder, read_only=True) as db:
        found = uses(db, identities, tls=(folder / "keys" / "broker.crt").exists())
    found = with_foundations(found, moves.enrolment_kems(authority))
    for text in moves.shortfalls(authority):
        click.echo(text, err=True)
    if as_json:
        return print_json(bill(found))
    users = defaultdict[tuple[str, ...], list[str]](list)
    for use in found:
        users[use[:3]].append(use.user)
    rows = [
        (*key, len(names), ", ".join(names[:NAMED_USERS]) + ", ..." * (len(names) > NAMED_USERS))
        for key, names in users.items()
    ]
    return print_table(rows, ("algorithm", "back end", "role", "users", "who"))


COMMANDS = [nodes, series, inventory]
