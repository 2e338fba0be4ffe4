"""`pqcity server logs`, and `pqcity server doctor` for a node."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError

from .options import server_folder
from .output import json_option, print_json

if TYPE_CHECKING:
    from pqcity_server.control.examinations import Reply

POLL_SECONDS = 0.2
QUIET_SECONDS = 5  # before it says that it is waiting
DOCTOR_SECONDS = 180  # that a node allows its doctor
STALE_SECONDS = 60

wait_option = click.option(
    "--wait",
    type=click.FloatRange(0, 86_400),
    metavar="SECONDS",
    help="For the node's answer.  [default: until it is overdue]",
)


@click.command()
@server_folder
@click.argument("node")
@click.option(
    "--lines",
    type=click.IntRange(1, 1000),
    default=100,
    show_default=True,
    help="How many of the latest.",
)
@wait_option
@json_option
def logs(folder: Path, node: str, lines: int, wait: float | None, as_json: bool) -> None:
    """Show a node's log since it last started, with no passwords."""
    _show(_ask(folder, node, "logs", lines, wait), as_json)


def doctor_of_node(folder: Path, node: str, wait: float | None, as_json: bool) -> None:
    from pqcity_core.protocol.examination import MAX_LOG_LINES, Result
    from pqcity_server.recovery.upgrade import upgrade

    upgrade(folder)
    reply = _ask(folder, node, "doctor", MAX_LOG_LINES, wait)
    _show(reply, as_json)
    if reply.result == Result.FAILED and not as_json:
        click.get_current_context().exit(1)  # the node's own last line says what failed
    if reply.result == Result.FAILED:
        raise PqcityError(f"The doctor has found a fault on {node}.")
    if reply.result != Result.DONE:
        raise PqcityError(f"The doctor did not finish on {node}. A source may be hanging.")


def _ask(folder: Path, node: str, subject: str, lines: int, wait: float | None) -> "Reply":
    from pqcity_core.protocol.examination import Subject
    from pqcity_server.control import examinations, registry
    from pqcity_server.control.authority import Authority
    from pqcity_server.query.words import span
    from pqcity_server.store import open_store

    authority = Authority(folder)
    if not (authority.config.database or registry.is_running(folder)):
        raise PqcityError("The server is not running, so no node can be asked. Start it first.")
    with open_store(folder) as db:
        asked = examinations.ask(authority, db, node, Subject(subject), lines)
        if wait is None:
            wait = asked.seconds + DOCTOR_SECONDS * (subject == Subject.DOCTOR)
        began, has_said = time.monotonic(), False
        while not (reply := examinations.take_reply(authority, db, asked)):
            if (waited := time.monotonic() - began) >= wait:
                raise PqcityError(
                    f"{node} has not answered. It may be off or out of reach, or not have sent "
                    "since. The request stays open for a day: run this again to see the answer."
                )
            if waited > QUIET_SECONDS and not has_said:
                has_said = True
                click.echo(f"Waiting up to {span(wait)} for {node} to answer.", err=True)
            time.sleep(POLL_SECONDS)
    if reply.age > STALE_SECONDS:
        click.echo(f"It answered {span(reply.age)} ago. Run this again for news.", err=True)
    return reply


def _show(reply: "Reply", as_json: bool) -> None:
    if as_json:
        print_json(reply.lines)
    else:
        click.echo("".join(f"{line}\n" for line in reply.lines), nl=False)


COMMANDS = [logs]
