"""`pqcity server`: the audit, proofs, and the fingerprint that verifies them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option
from .options import FILE, selection_options, server_folder

if TYPE_CHECKING:
    from pqcity_server.config.selection import Selection


@click.command()
@server_folder
def audit(folder: Path) -> None:
    """Check every stored reading against its node's signature. Exits 1 on any finding."""
    from pqcity_server.evidence.background import audit_and_note

    if audit_and_note(folder, click.echo):
        raise PqcityError("The store is not what the nodes sent. Restore a backup that passes.")


@click.command()
@server_folder
@click.argument("id", type=click.IntRange(0, 2**63 - 1), required=False)
@click.option("--observation", metavar="ID", help="Its id at its source, instead of ID.")
@selection_options
@click.option("--out", type=FILE, help="[default: reading-ID.proof, or NODE.proof for a range]")
@click.option(
    "--wait",
    type=click.FloatRange(0, 86_400),
    default=20,
    show_default=True,
    help="Seconds to wait for the node's checkpoint.",
)
@click.option(
    "--format",
    type=click.Choice(["2"]),
    expose_value=False,
    help="Format 1 is not written, since a stolen card can forge it.",
)
def prove(
    folder: Path,
    id: int | None,
    observation: str | None,
    selection: "Selection",
    out: Path | None,
    wait: float,
) -> None:
    """Write a proof of one reading or of a range.

    ID is from the `readings` view. It prints the file's name."""
    from pqcity_core.disk import files
    from pqcity_core.protocol.proof import MAGIC
    from pqcity_server.evidence import asking, choice, prove

    make: Callable[[bool], bytes]
    if selection.limits_time():
        if id is not None or observation:
            raise click.UsageError("A range takes no ID or --observation.")
        node, span = choice.find_range(folder, selection)
        out = out or Path(f"{node}.proof")
        make = lambda last: prove.prove_range(folder, node, span, as_it_is=last)  # noqa: E731
    else:
        if id is None and observation and selection.limits_series():
            id = choice.find_reading(folder, selection, observation)
        elif id is None or observation or selection.limits_series():
            raise click.UsageError(
                "Give either the reading's ID, or --node with --observation or a range."
            )
        out = out or Path(f"reading-{id}.proof")
        make = lambda _: prove.prove(folder, id)  # noqa: E731
    files.check_replaceable(out, MAGIC)
    out.write_bytes(asking.Prover(folder).wait_for(make, wait))
    click.echo(out)


@click.command()
@folder_option
@click.option("--all", "every", is_flag=True, help="Every root that there has been, oldest first.")
def fingerprint(folder: Path, every: bool) -> None:
    """Print the root key's fingerprint, for `pqcity verify`."""
    from pqcity_server import config
    from pqcity_server.control.roots import load_chain

    config.require_server(folder)
    for root in load_chain(folder)[0 if every else -1 :]:
        click.echo(root.key.fingerprint.hex())


COMMANDS = [audit, prove, fingerprint]
