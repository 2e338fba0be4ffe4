"""`pqcity server`: backup, restore, migrate, audit and proofs."""

import time
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@folder_option
@click.argument("file", type=FILE)
def backup(folder: Path, file: Path) -> None:
    """Write the store, settings and root keys to one file. The server may be running."""
    from pqcity_server.recovery.backup import backup

    backup(folder, file)
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes). It holds the root keys: guard it.")


@click.command()
@folder_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--database", metavar="URL", help="A postgresql:// URL or `sqlite`, to restore into.")
def restore(folder: Path, file: Path, database: str | None) -> None:
    """Bring a backup back, into its stopped server's folder or an empty one."""
    from pqcity_server.recovery.restore import restore

    taken, aside, standing = restore(folder, file, database)
    when = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(taken))
    click.echo(f"Restored the backup of {when}. Nodes that may send: {standing}.")
    if aside:
        click.echo(f"The old database is in {aside.parent}.")
    click.echo("Start it with `pqcity server run`. Nodes will send again what they kept.")


@click.command()
@folder_option
@click.argument("url")
def migrate(folder: Path, url: str) -> None:
    """Move a stopped server's SQLite store into an empty PostgreSQL database."""
    from pqcity_server.recovery.migrate import migrate

    aside = migrate(folder, url)
    click.echo(f"The store is on PostgreSQL, and server.toml says so. The old file is {aside}.")


@click.command()
@folder_option
def audit(folder: Path) -> None:
    """Check every stored reading against its node's signature. Exits 1 on any finding."""
    from pqcity_server.evidence import Audit

    audit, findings = Audit(folder), 0
    for finding in audit.findings():
        click.echo(finding)
        findings += 1
    for node, count in sorted(audit.unproved.items(), key=str):
        click.echo(f"not yet proved: {node!r}: {count:,} readings await a checkpoint")
    if audit.lost:
        click.echo(f"note: {audit.lost:,} batches from before a restore have not come again")
    if audit.outlived:
        click.echo(f"note: {audit.outlived:,} superseded readings have no current version left")
    click.echo(
        f"Readings proved: {audit.proved:,}. Not yet proved: {audit.unproved.total():,}. "
        f"Findings: {findings:,}."
    )
    if findings:
        raise PqcityError("The store is not what the nodes sent. Restore a backup that passes.")


@click.command()
@folder_option
@click.argument("id", type=click.IntRange(0, 2**63 - 1), required=False)
@click.option("--node", help="With --observation, instead of ID.")
@click.option("--observation", metavar="ID", help="The observation's id at its source.")
@click.option("--source", help="Where the node has that observation in several sources.")
@click.option("--series", help="Where it has it in several series.")
@click.option("--out", type=FILE, help="[default: reading-ID.proof]")
def prove(
    folder: Path,
    id: int | None,
    node: str | None,
    observation: str | None,
    out: Path | None,
    **place: str | None,
) -> None:
    """Write a proof of one reading, and print the file's name. ID is from the `readings` view."""
    from pqcity_core.protocol.proof import MAGIC
    from pqcity_server.evidence import find_reading, prove

    if id is None and node and observation:
        id = find_reading(folder, node, observation, **place)
    elif id is None or node or observation or any(place.values()):
        raise click.UsageError("Give either the reading's ID, or --node and --observation.")
    proof, out = prove(folder, id), out or Path(f"reading-{id}.proof")
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(MAGIC)) not in (MAGIC, b""):
                raise PqcityError(f"{out} exists and is not a proof. Give another --out.")
    out.write_bytes(proof)
    click.echo(out)


@click.command()
@folder_option
@click.option("--all", "every", is_flag=True, help="Every root that there has been, oldest first.")
def fingerprint(folder: Path, every: bool) -> None:
    """Print the root's fingerprint, which is all that `pqcity verify` needs."""
    from pqcity_server import config
    from pqcity_server.keys.roots import load_chain

    config.load(folder)
    for root in load_chain(folder)[0 if every else -1 :]:
        click.echo(root.key.fingerprint.hex())


COMMANDS = [backup, restore, migrate, audit, prove, fingerprint]
