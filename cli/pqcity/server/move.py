"""`pqcity server move`."""

from collections import Counter
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from .options import FILE, server_folder
from .output import Times, json_option, print_json, print_table

_ADVICE = {
    "too old": "Upgrade each node that is too old before the old address goes.",
    "holds a later move": "This server has gone back to before a move. Announce its address again.",
    "pinned": "A pinned node's node.toml sets `server` or [broker]. Change or remove that.",
    "not heard": "Keep the old address until all have heard. One on HTTP or CoAP hears when it "
    "next sends.",
}


@click.command()
@server_folder
@click.argument("url", required=False)
@click.option(
    "--broker",
    metavar="HOST[:PORT]",
    help="Where nodes will reach the broker.  [default: the server's own moves along]",
)
@click.option("--broker-certificate", type=FILE, help="A PEM file, if the broker's will change.")
@click.option("--cancel", is_flag=True, help="Call a move off: announce server.toml's address.")
@json_option
def move(
    folder: Path,
    url: str | None,
    broker: str | None,
    broker_certificate: Path | None,
    cancel: bool,
    as_json: bool,
) -> None:
    """Announce the server's next address. With no URL, show which nodes have not heard.

    Nodes keep both addresses, and change over once the new one proves the same root."""
    from pqcity_server.config import announced
    from pqcity_server.control.authority import Authority
    from pqcity_server.move import announce
    from pqcity_server.query.addresses import Stage, followers
    from pqcity_server.store import open_store

    if cancel and url is not None:
        raise click.UsageError("--cancel takes no URL.")
    if url is None and (broker or broker_certificate):
        raise click.UsageError("Give the server's URL too, even if only the broker moves.")
    with open_store(folder) as db:
        if cancel or url is not None:
            authority = Authority(folder)
            if cancel and not authority.announced:
                raise PqcityError("No move has been announced.")
            url = authority.config.url if url is None else url
            announce(authority, db, url, broker, broker_certificate)
        now = announced.load(folder)
        nodes = followers(db, now) if now else []
    if as_json:
        listed = [{"node": n.node, "stage": n.stage, "last_seen": n.last_seen} for n in nodes]
        print_json({"address": now and now.address, "nodes": listed})
        return
    if not now:
        click.echo("No move has been announced. Give the new address as http://HOST:PORT.")
        return
    stages, times = Counter(each.stage for each in nodes), Times(folder)
    click.echo(f"Announced: {now.address}.")
    click.echo(f"Nodes: {', '.join(f'{stages[s]:,} {s}' for s in Stage if stages[s]) or 'none'}.")
    behind = (each for each in nodes if each.stage in _ADVICE)
    rows = ((each.node, each.stage, times.date_and_age(each.last_seen)) for each in behind)
    print_table(rows, ("node", "stage", "last seen"))
    advice = [_ADVICE[stage] for stage in Stage if stages[stage] and stage in _ADVICE]
    click.echo("\n".join(advice) or "Every node has heard.")


COMMANDS = [move]
