"""`pqcity node sensors` and `pqcity node try`, which need no enrolment and send nothing."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pqcity_core.errors import PqcityError

from ..options import FOLDER, current_role, folder_option

if TYPE_CHECKING:
    from pqcity_node.inputs.preview import Preview
    from pqcity_node.inputs.types import Input
    from pqcity_node.readings.rule import MappingRule


@click.command()
@folder_option
@click.option("--root", type=FOLDER, default="/", help="Look for sys/ and dev/ under this.")
def sensors(folder: Path, root: Path) -> None:
    """List attached sensors, their values and lines for node.toml."""
    from pqcity_node.inputs.attached import describe
    from pqcity_node.settings import config
    from pqcity_node.settings.merge import as_saved
    from pqcity_node.upkeep.status import plain

    tables = as_saved(folder, config.load(folder)).config.source
    sections = list(describe(root.absolute(), tables, folder))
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
    import logging

    from pqcity_node.inputs.preview import Preview

    logging.getLogger("pqcity_node.inputs.base.tally").disabled = True  # it is printed below
    logging.getLogger("pqcity_node.inputs.base.sampling").disabled = True
    if message is None and source and (source == "-" or source.lstrip().startswith(("{", "["))):
        source, message = None, source
    settings, worked = dict(map(_setting, keys)), []
    if message is not None:
        preview = Preview(limit)
        _map(preview, _rule(folder, source, topic, settings), message, topic or "value")
        worked.append(_show(preview, as_json))
    for table in _tables(folder, source, settings) if message is None else ():
        preview = Preview(limit)
        preview.read(table.open(folder))
        worked.append(_show(preview, as_json))
    if not all(worked):
        sys.exit(1)


def _setting(text: str) -> tuple[str, Any]:
    """The shell takes the quotes off text, so a value that is not TOML is text."""
    import tomllib

    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE.", param_hint="--set")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.split(",") if key.strip() == "fields" else value


def _tables(folder: Path, word: str | None, settings: dict[str, Any]) -> "list[Input]":
    from msgspec import to_builtins

    from pqcity_node.inputs.types import TYPES, find_sources, parse_sources
    from pqcity_node.settings import config
    from pqcity_node.settings.merge import as_saved

    saved = as_saved(folder, config.load(folder)).config.source
    tables = to_builtins(find_sources(saved, word) if word else saved)
    if word in TYPES and not tables:
        tables = [{"type": word}]
    elif word and not tables and "://" in word:
        tables = [{"url": word}]
    elif word and not tables and (path := Path(word).absolute()).exists():
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        tables = [{"url": str(path)} if is_json else {"type": "csv", "path": str(path)}]
    if not tables:
        missing = f"no source or file called {word!r}" if word else "no [[source]]"
        raise PqcityError(
            f"{folder / config.FILE} has {missing}. See `pqcity node sensors`, or give --message."
        )
    return parse_sources(table | settings for table in tables)


def _rule(
    folder: Path, source: str | None, topic: str | None, settings: dict[str, Any]
) -> "MappingRule":
    from msgspec import to_builtins

    from pqcity_core.disk import config
    from pqcity_node.readings.rule import MappingRule

    rule: object = MappingRule(device="{topic}" if topic else "")
    if source:
        rule = _tables(folder, source, {})[0]
    elif current_role() == "gateway":
        from pqcity_gateway import config as gateway_config

        rules = gateway_config.load(folder)
        if not topic and not settings and (rules.subscribe or rules.post):
            raise PqcityError("Give the message's --topic, which chooses its rule in gateway.toml.")
        if topic and not (rule := rules.subscription_for(topic) or rules.post_rule_for(topic)):
            click.echo(f"No rule in gateway.toml takes {topic}, so the defaults apply.", err=True)
            rule = MappingRule(device="{topic}")
    if not isinstance(rule, MappingRule):
        raise PqcityError(f"{source} takes no messages; only `serial` and `command` sources do.")
    return config.convert(to_builtins(rule) | settings, type(rule))


def _map(preview: "Preview", rule: "MappingRule", message: str, topic: str) -> None:
    from pqcity_node.readings import clock
    from pqcity_node.readings.decode import MAX_MESSAGE_BYTES
    from pqcity_node.readings.mapping import map_message
    from pqcity_node.readings.reading import to_items

    payload = (
        sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1) if message == "-" else os.fsencode(message)
    )
    readings, cases = map_message(rule, payload, clock.now(), topic)
    preview.capture("message", to_items(readings, rule))
    from pqcity_node.inputs.base.tally import count_unusable

    count_unusable(preview, "message", cases)


def _show(preview: "Preview", as_json: bool) -> bool:
    """Whether it gave readings."""
    from msgspec import json

    from pqcity_node.upkeep.status import plain

    rows = [json.encode(row) for row in preview.rows()]
    lines = [row.decode() for row in rows] if as_json else list(map(plain, preview.table()))
    notes = [
        f"No reading from {tally.count:,}; the latest: {tally.latest()}"
        for tally in preview.tallies()
    ]
    notes += [
        error
        for error in preview.errors.values()
        if not any(tally.reason in error for tally in preview.tallies())
    ]
    notes += ["There are more; raise --limit to see them."] * preview.stop.is_set()
    for line in lines:
        click.echo(line)
    for note in notes or ["No readings."] * (not rows):
        click.echo(plain(note), err=True)
    return bool(rows) and not (preview.failed)
