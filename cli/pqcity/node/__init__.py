"""`pqcity node`. The gateway takes its commands and options from here."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from pqcity_core.errors import PqcityError
from pqcity_crypto import CryptoError

from ..options import F, current_role, folder_option, on_signal
from .sensors import sensors, try_
from .setup import enroll as enroll  # for the gateway
from .setup import first_boot, install

if TYPE_CHECKING:
    from pqcity_node.inputs.base.source import Source
    from pqcity_node.settings.config import NodeConfig
    from pqcity_node.settings.reloading import ChooseSources


@click.group()
def node() -> None:
    """Read sensors, and send their readings sealed."""


for each in (enroll, first_boot, install, sensors, try_):
    node.add_command(each)


def sending_options(command: F) -> F:
    """For a command that runs a node: flags that override the key of the same name in node.toml,
    and a report to the server if that file keeps the node from starting."""

    @wraps(command)
    def reporting(folder: Path, **arguments: Any) -> None:
        try:
            command(folder, **arguments)
        except (PqcityError, CryptoError, OSError):
            from pqcity_node.upkeep.broken_config import report_broken_config

            report_broken_config(folder)
            raise

    options: list[Callable[[F], F]] = [
        click.option("--kem", help="See `pqcity algorithms`."),
        click.option("--signature", help="See `pqcity algorithms`."),
        click.option("--mode", type=click.Choice(["auto", "message", "channel"])),
        click.option("--transport", type=click.Choice(["mqtt", "http", "coap"])),
        click.option("--batch-size", type=click.IntRange(1, 10_000)),
    ]
    decorated = cast(F, reporting)
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def serve(
    folder: Path,
    load: "Callable[[], NodeConfig]",
    listeners: "Sequence[Source]",
    once: bool,
    choose: "ChooseSources" = list,
) -> None:
    from pqcity_node.run import Process

    doctor = [sys.executable, "-P", "-m", "pqcity", current_role(), "doctor", f"--dir={folder}"]
    process = Process(folder, load, listeners, once, choose, doctor)
    on_signal(process.stop)
    process.run()


@node.command()
@folder_option
@click.option("--once", is_flag=True, help="Exit when all that the sources hold is receipted.")
@click.option("--source", "urls", metavar="NAME_URL_OR_FILE", multiple=True, help="Read only this.")
@click.option("--since", metavar="TIME_OR_all", help="How far back a new source starts.")
@sending_options
def run(folder: Path, once: bool, urls: tuple[str, ...], since: str | None, **flags: Any) -> None:
    """Poll the sources and deliver. Flags override node.toml."""
    from pqcity_node.inputs.types import choose_sources, parse_sources
    from pqcity_node.settings import config

    parse_sources([{"url": "any", "since": since}])  # or a mistake would be blamed on the server
    choose = partial(choose_sources, wanted=urls, since=since)
    serve(folder, lambda: config.load(folder, **flags), [], once, choose)


@node.command()
@folder_option
@click.option("--json", "as_json", is_flag=True)
def status(folder: Path, as_json: bool) -> None:
    """Show the settings, backlog, last receipt and health."""
    from pqcity_node.upkeep import status

    report = status.report(folder)
    click.echo(json.dumps(report.flat(), indent=2) if as_json else "\n".join(status.lines(report)))


@node.command()
@folder_option
def doctor(folder: Path) -> None:
    """Test config, clock, sources, broker and sync. Exits 1 if any fails."""
    import logging

    from pqcity_node.upkeep.doctor import examine
    from pqcity_node.upkeep.status import plain

    def check_gateway() -> None:
        if current_role() == "gateway":
            from pqcity_gateway import config

            config.load(folder)

    logging.disable()  # the findings say it all
    failed = []
    for verdict, subject, text in examine(folder, current_role(), check_gateway):
        click.echo(f"{verdict:<5} {subject:<9}{plain(text)}")
        if verdict == "FAIL":
            failed.append(subject)
    if failed:
        raise PqcityError(f"Failed: {', '.join(dict.fromkeys(failed))}. Mend the first one first.")


@node.command()
@folder_option
def retry(folder: Path) -> None:
    """Give the batches that the server rejected another try."""
    from pqcity_node.upkeep import status

    click.echo(f"Quarantined readings queued again: {status.retry(folder):,}")
