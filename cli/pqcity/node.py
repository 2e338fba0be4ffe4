"""`pqcity node`. The gateway takes its commands and options from here."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pqcity_core.errors import PqcityError

from .options import F, folder_option, on_signal

if TYPE_CHECKING:
    from pqcity_node.capture import Source


@click.group()
def node() -> None:
    """Read sensors, and send their readings sealed."""


@node.command()
@folder_option
@click.argument("token")
@click.option("--again", is_flag=True, help="Replace this folder's identity; keep its outbox.")
def enroll(folder: Path, token: str, again: bool) -> None:
    """Join a server. With - as TOKEN, read it from standard input."""
    from pqcity_core.protocol.limits import MAX_TOKEN_CHARACTERS
    from pqcity_core.protocol.token import Token
    from pqcity_core.transport.http import HttpClient
    from pqcity_node.config import FILE
    from pqcity_node.enrol import enrol

    parsed = Token.parse(sys.stdin.read(2 * MAX_TOKEN_CHARACTERS) if token == "-" else token)
    membership = enrol(folder, parsed, HttpClient(parsed.url).exchange, again=again)
    click.echo(f"Enrolled as {membership.node}. Its settings are in {folder / FILE}.")


def sending_options(command: F) -> F:
    """Flags that override the key of the same name in node.toml."""
    options: list[Callable[[F], F]] = [
        click.option("--kem", help="See `pqcity algorithms`."),
        click.option("--signature"),
        click.option("--mode", type=click.Choice(["message", "channel"])),
        click.option("--transport", type=click.Choice(["mqtt", "http"])),
        click.option("--batch-size", type=click.IntRange(1, 10_000)),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def serve(folder: Path, sources: "Sequence[Source]", once: bool, overrides: dict[str, Any]) -> None:
    from pqcity_node import config
    from pqcity_node.service import Service

    service = Service(folder, lambda: config.load(folder, **overrides), sources)
    on_signal(service.stop)
    service.run(once=once)


@node.command()
@folder_option
@click.option("--once", is_flag=True, help="Exit when all that the sources hold is receipted.")
@click.option("--source", "urls", metavar="URL_OR_FILE", multiple=True, help="Read only this.")
@click.option("--since", metavar="TIME_OR_all", help="How far back a new source starts.")
@sending_options
def run(folder: Path, once: bool, urls: tuple[str, ...], since: str | None, **flags: Any) -> None:
    """Poll the sources and deliver. Flags override node.toml."""
    from msgspec import structs

    from pqcity_node import config
    from pqcity_node.sources import SourceConfig, open_source

    saved = config.load(folder, **flags).source
    try:
        named = {source.url: source for source in saved}
        chosen = [named.get(url) or SourceConfig(url=url) for url in urls] or saved
        if since:
            chosen = [SourceConfig(**{**structs.asdict(each), "since": since}) for each in chosen]
    except ValueError as error:
        raise PqcityError(str(error)) from None
    sources = [open_source(each, Path.cwd() if urls else folder) for each in chosen]
    if not sources and (folder / config.FILE).exists():
        click.echo(
            f"{folder / config.FILE} has no [[source]], so only the outbox is sent.", err=True
        )
    serve(folder, sources, once, flags)
