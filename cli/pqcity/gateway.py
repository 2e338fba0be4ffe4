"""`pqcity gateway`. Whatever command it lacks is the node's."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pqcity_core.errors import PqcityError

from . import node
from .options import folder_option


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *node.node.list_commands(ctx)})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or node.node.get_command(ctx, cmd_name)


@click.group(cls=_Commands)
def gateway() -> None:
    """Bring in devices that cannot do post-quantum cryptography."""


@gateway.command(params=list(node.enroll.params), help=node.enroll.help)
@click.pass_context
def enroll(context: click.Context, /, folder: Path, **_: Any) -> None:
    from pqcity_core.disk import files
    from pqcity_gateway.config import FILE, TEMPLATE

    context.forward(node.enroll)
    if not (folder / FILE).exists():
        files.write(folder / FILE, TEMPLATE.encode())
    click.echo(f"What it listens to is in {folder / FILE}.")


@gateway.command()
@folder_option
@click.argument("name")
def key(folder: Path, name: str) -> None:
    """Print a new key, with which the device NAME can POST."""
    from pqcity_gateway import devices

    click.echo(devices.add(folder, name))


@gateway.command()
@folder_option
@click.pass_context
def doctor(context: click.Context, /, folder: Path) -> None:
    """Test the local broker, and then all that a node's doctor does."""
    from pqcity_gateway import config
    from pqcity_gateway.subscriber import Subscriber

    settings, failed = config.GatewayConfig(), False
    with suppress(PqcityError, OSError):  # the node's doctor names the mistake
        settings = config.load(folder)
    if settings.subscribe:
        try:
            click.echo(f"ok    mqtt     {Subscriber(settings, '').check()}")
        except PqcityError as error:
            click.echo(f"FAIL  mqtt     {error}")
            failed = True
    context.forward(node.doctor)
    if failed:
        raise PqcityError("Failed: mqtt.")


@gateway.command()
@folder_option
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--http-port", type=click.IntRange(1, 65535), help="For devices.  [default: 8473]")
@node.sending_options
def run(folder: Path, host: str | None, http_port: int | None, **flags: Any) -> None:
    """Listen and deliver. Flags override gateway.toml and node.toml."""
    from pqcity_gateway.sources import open_listeners
    from pqcity_node.settings import config

    listeners = open_listeners(folder, host, http_port)
    node.serve(folder, lambda: config.load(folder, **flags), listeners, False)
