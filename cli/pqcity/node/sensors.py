"""`pqcity node sensors` and `pqcity node try`, which need no enrolment and send nothing."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pqcity_core.errors import PqcityError

from ..options import FOLDER, current_role, folder_option

if TYPE_CHECKING:
    from pqcity_node.readings.rule import MappingRule
    from pqcity_node.upkeep.try_source import Result


@click.command()
@folder_option
@click.option("--root", type=FOLDER, default="/", help="Look for sys/ and dev/ under this.")
def sensors(folder: Path, root: Path) -> None:
    """List attached sensors, their values and lines for node.toml."""
    from pqcity_node.inputs.attached import describe
    from pqcity_node.upkeep.status import plain
    from pqcity_node.upkeep.try_source import saved_sources

    sections = list(describe(root.absolute(), saved_sources(folder), folder))
    for section in sections:
        click.echo("\n" + "\n".join(map(plain, section)))
    if not sections:
        click.echo(
            "# Nothing is attached. Check the wiring, and that /boot/firmware/config.txt has the\n"
            "# sensor's overlay, such as dtoverlay=w1-gpio or dtoverlay=i2c-sensor,bme280."
        )


@click.command("try")
@folder_option
@click.argument("source", required=False)
@click.option("--message", metavar="TEXT", help="Map this, or with - standard input.")
@click.option("--topic", help="The message's topic or path, which chooses a gateway's rule.")
@click.option("--set", "keys", metavar="KEY=VALUE", multiple=True, help="As in the TOML section.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="One object for each reading.")
def try_(
    folder: Path,
    source: str | None,
    message: str | None,
    topic: str | None,
    keys: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """Print what a source or message would yield, without sending.

    SOURCE is a name or type from node.toml, a type, a file or a URL; without it, all are read.
    It may also be a message in JSON. Exits 1 if something gives no reading.
    """
    from pqcity_node.upkeep import try_source

    if message is None and source and (source == "-" or source.lstrip().startswith(("{", "["))):
        source, message = None, source
    settings = dict(map(_setting, keys))
    results: Iterable[Result]
    if message is None:
        results = try_source.read(current_role(), folder, source, settings, limit)
    else:
        rule = (
            try_source.rule_of(folder, source) if source else _rule(folder, topic, bool(settings))
        )
        results = [try_source.map_one(rule, settings, _bytes_of(message), topic or "value", limit)]
    worked = [_show(result, as_json) for result in results]
    if not all(worked):
        sys.exit(1)


def _setting(text: str) -> tuple[str, Any]:
    """The shell takes the quotes off text, so a value that is not TOML is text."""
    import tomllib

    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE.", param_hint="--set")
    key = key.strip()
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        parsed = value
    if key == "fields" and not isinstance(parsed, list):
        names = parsed if isinstance(parsed, str) else value
        return key, [name.strip() for name in names.split(",")]
    return key, parsed


def _rule(folder: Path, topic: str | None, has_settings: bool) -> "MappingRule":
    """The one that --topic chooses on a gateway, or else the defaults."""
    from pqcity_node.readings.rule import MappingRule

    if current_role() == "gateway":
        from pqcity_gateway import config

        rules = config.load(folder)
        if not topic and not has_settings and (rules.subscribe or rules.post):
            raise PqcityError("Give the message's --topic, which chooses its rule in gateway.toml.")
        if topic and (rule := rules.subscription_for(topic) or rules.post_rule_for(topic)):
            return rule
        if topic:
            click.echo(f"No rule in gateway.toml takes {topic}, so the defaults apply.", err=True)
    return MappingRule(device="{topic}" if topic else "")


def _bytes_of(message: str) -> bytes:
    from pqcity_node.readings.decode import MAX_MESSAGE_BYTES

    return sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1) if message == "-" else os.fsencode(message)


def _show(result: "Result", as_json: bool) -> bool:
    """Whether it gave readings."""
    from pqcity_node.upkeep.status import plain

    for line in result.rows if as_json else result.table:
        click.echo(line if as_json else plain(line))
    for note in result.notes:
        click.echo(plain(note), err=True)
    return result.worked
