"""`pqcity server`: setting one up, running it, and its fleet."""

from pathlib import Path
from threading import Event
from typing import Any

import click

from ..options import folder_option, on_signal
from . import (
    erase,
    evidence,
    examine,
    export,
    fleet,
    grafana,
    install,
    keys,
    limits,
    listings,
    marks,
    move,
    mute,
    notify,
    recovery,
    report,
    status,
    trial,
    troubles,
    update,
    users,
)
from .options import policy_option

PORT = click.IntRange(1, 65535)


@click.group()
def server() -> None:
    """Receive, verify and store readings."""


@server.command()
@folder_option
@click.option("--host", help="The name or address at which nodes reach this machine.")
@click.option("--http-port", type=PORT, help="For nodes.  [default: 8470]")
@click.option("--mqtt-port", type=PORT, help="For the broker.  [default: 8471]")
@click.option("--web-port", type=PORT, help="For the status page and the API.  [default: 8472]")
@click.option(
    "--coap-port", type=PORT, help="For nodes that use CoAP, over UDP.  [default: closed]"
)
@click.option("--database", metavar="URL", help="A postgresql:// URL, instead of SQLite.")
@policy_option
def init(folder: Path, policy: str | None, **given: Any) -> None:
    """Write server.toml and the keys."""
    from pqcity_core.disk.config import convert
    from pqcity_server import config
    from pqcity_server.config.policies import POLICIES
    from pqcity_server.control import registry
    from pqcity_server.control.roots import Roots, next_root_request

    given |= POLICIES[policy] if policy else {}
    settings = convert({key: value for key, value in given.items() if value}, config.ServerConfig)
    registry.init(folder, settings)
    click.echo(f"Wrote {folder / config.FILE}. Start it with `{install.start_command(folder)}`.")
    click.echo(f"Root fingerprint: {Roots(folder).fingerprints[-1].hex()}")
    click.echo(next_root_request(folder))


@server.command()
@folder_option
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Needs PostgreSQL.")
def run(folder: Path, workers: int) -> None:
    """Run the server in the foreground.

    It starts a Mosquitto of its own, unless server.toml names a broker."""
    from pqcity_server.run import run

    stop = Event()
    on_signal(stop.set)
    run(folder, stop, workers=workers)


for module in (
    install,
    fleet,
    keys,
    listings,
    status,
    examine,
    troubles,
    limits,
    mute,
    trial,
    update,
    export,
    report,
    grafana,
    notify,
    recovery,
    move,
    evidence,
    marks,
    erase,
    users,
):
    for command in module.COMMANDS:
        server.add_command(command)
