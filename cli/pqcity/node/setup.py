"""`pqcity node enroll`, `first-boot` and `install`, which put a node on a machine."""

import os
import sys
from pathlib import Path

import click

from .folder import FOLDER, current_role, folder_option


@click.command()
@folder_option
@click.argument("token")
@click.option("--again", is_flag=True, help="Replace this folder's identity.")
def enroll(folder: Path, token: str, again: bool) -> None:
    """Join a server. With - as TOKEN, read it from standard input."""
    from pqcity_core.transport.http import HttpClient
    from pqcity_node.config import FILE
    from pqcity_node.enrol import TOKEN_FILE_BYTES, enrol, read_token
    from pqcity_node.install import installed_folder

    data = sys.stdin.buffer.read(TOKEN_FILE_BYTES) if token == "-" else os.fsencode(token)
    parsed = read_token(data)
    membership = enrol(folder, parsed, HttpClient(parsed.url).exchange, again=again)
    click.echo(f"Enrolled as {membership.node}. Its settings are in {folder / FILE}.")
    if folder == installed_folder(current_role()):
        click.echo(f"Start it with `sudo systemctl restart pqcity-{current_role()}`.")


@click.command(hidden=True)
@folder_option
@click.argument("boot", type=FOLDER)
def first_boot(folder: Path, boot: Path) -> None:
    """Enrol with the token file in BOOT, trying until it works. Installed units call this."""
    from pqcity_node.enrol import first_boot

    first_boot(folder, boot)


@click.command()
@click.option(
    "--dir",
    "folder",
    envvar="PQCITY_DIR",
    type=FOLDER,
    help="The service's folder.  [default: the one you enrolled in, or one in /var/lib]",
)
@click.option(
    "--boot",
    type=FOLDER,
    default="/boot/firmware",
    show_default=True,
    help="Where to look for pqcity-token.txt at each start.",
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Install into the image mounted here, or / in a chroot, and start nothing.",
)
@click.option("--print", "only_print", is_flag=True, help="Print the units and change nothing.")
def install(folder: Path | None, boot: Path, root: Path | None, only_print: bool) -> None:
    """Set up the systemd service, with a user of its own, and start it."""
    from pqcity_core.disk import files
    from pqcity_node import install
    from pqcity_node.credentials import membership_path

    role, boot = current_role(), boot.absolute()
    folder = Path(os.path.normpath((folder or install.usual_folder(role, root)).absolute()))
    if only_print:
        texts = install.texts(role, folder, boot, root).items()
        click.echo(
            "\n".join(f"# /{install.UNITS}/{name}\n{text}" for name, text in texts), nl=False
        )
        return
    state = install.install(role, folder, boot, root)
    if role == "gateway":
        from pqcity_gateway.config import FILE, TEMPLATE

        if not (state / FILE).exists():
            files.write(state / FILE, TEMPLATE.encode())
    if not root:
        install.start(role)
    click.echo(f"Installed pqcity-{role}.service. Its settings are in {state}.")
    if granted := install.needs(folder, root).describe():
        click.echo(f"For its sources it may use {granted}.")
    if root:
        click.echo(f"It runs {install.python(root)}, so the image must have pqcity there.")
    if not membership_path(state).exists():
        click.echo(
            f"To enrol, put a token in {boot}/pqcity-token.txt and boot, "
            f"or run `sudo pqcity {role} enroll TOKEN`."
        )
