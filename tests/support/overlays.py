"""Marks and sections, as an operator gives them to the simulator's server."""

import json
import math
from statistics import fmean

from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.tabular import timestamp
from pqcity_server.store import figures

SECTIONS = "\n# sections\n"


def average(unit, values):
    """As a textbook has it."""
    if unit.startswith("dB"):
        return 10 * math.log10(fmean(10 ** (value / 10) for value in values))
    if unit == "°":
        east, north = (sum(f(math.radians(v)) for v in values) for f in (math.sin, math.cos))
        return math.degrees(math.atan2(east, north)) % 360
    return fmean(values)


def attempt(server, *words):
    return CliRunner().invoke(commands, [*map(str, words), "--dir", server.folder])


def say(server, *words):
    done = attempt(server, *words)
    assert done.exit_code == 0, (done.stderr, done.exception)
    return done.stdout


def stretch(since, until):
    ends = {"--since": since, "--until": until}
    return [word for flag, at in ends.items() if at is not None for word in (flag, timestamp(at))]


def mark(server, node, since, until, reason="broken", *terms):
    flags = "--node", node, *terms, *stretch(since, until)
    return say(server, "mark", *flags, "--invalid", "--reason", reason)


def unmark(server, node, since=None, until=None, *terms):
    return say(server, "mark", "--node", node, *terms, *stretch(since, until), "--undo")


def write_sections(server, *sections):
    """These `[[series]]` sections take the place of the last ones."""
    path = server.folder / "server.toml"
    written = "".join(f"[[series]]\n{each}\n" for each in sections)
    path.write_text(path.read_text().partition(SECTIONS)[0] + SECTIONS + written)


def set_sections(server, *sections):
    write_sections(server, *sections)
    work_out(server)
    assert not server.authority.config_error


def work_out(server):
    server.upkeep()
    while figures.step(server.db):
        pass


def window(series, id, start, seconds, result, **parameters):
    when = timestamp(start) + f"/{timestamp(start + seconds)}" * bool(seconds)
    fields = {"@iot.id": id, "phenomenonTime": when, "result": result, "parameters": parameters}
    return Record(Kind.READING, series, json.dumps(fields).encode())
