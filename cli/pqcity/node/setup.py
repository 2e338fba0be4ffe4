"""`pqcity node enroll`, `first-boot` and `install`, which put a node on a machine."""

import os
import sys
from pathlib import Path

import click

from ..options import FOLDER, absolute, current_role, folder_option, install_options, print_units


@click.command()
@folder_option
@click.argument("token")
@click.option("--again", is_flag=True, help="Replace this folder's identity.")
def enroll(folder: Path, token: str, again: bool) -> None:
    """Join a server. With - as TOKEN, read it from standard input."""
    from pqcity_core.transport.http import HttpClient
    from pqcity_node.settings.config import FILE
    from pqcity_node.upkeep.enrol import TOKEN_FILE_BYTES, enrol, read_token
    from pqcity_node.upkeep.install import start_if_installed

    data = sys.stdin.buffer.read(TOKEN_FILE_BYTES) if token == "-" else os.fsencode(token)
    parsed = read_token(data)
    membership = enrol(folder, parsed, HttpClient(parsed.url).exchange, again=again)
    click.echo(f"Enrolled as {membership.node}. Its settings are in {folder / FILE}.")
    role = current_role()
    if started := start_if_installed(role, absolute(folder)):
        click.echo(f"The service is starting. `sudo pqcity {role} status` shows how it does.")
    elif started is not None:
        click.echo(f"Start it with `sudo systemctl restart pqcity-{role}`.")


@click.command(hidden=True)
@folder_option
@click.argument("boot", type=FOLDER)
def first_boot(folder: Path, boot: Path) -> None:
    """Enrol with the token file in BOOT, trying until it works. Installed units call this."""
    from pqcity_node.upkeep.enrol import first_boot

    first_boot(folder, boot)


@click.command()
@install_options
@click.option(
    "--boot",
    type=FOLDER,
    help="Where to look for pqcity-token.txt at each start.  [default: /boot/firmware]",
)
@click.option("--release-key", metavar="FINGERPRINT", help="Take updates that this key has signed.")
def install(
    folder: Path | None,
    root: Path | None,
    only_print: bool,
    units_only: bool,
    boot: Path | None,
    release_key: str | None,
) -> None:
    """Set up the systemd service, and start it.

    The service has a user of its own. Run again, this keeps the choices that you leave out."""
    from pqcity_core.systemd.units import this_program
    from pqcity_node.upkeep import install
    from pqcity_node.upkeep.versions.pinning import read_fingerprint
    from pqcity_node.uplink.credentials import membership_path

    role, pin = current_role(), None if release_key is None else read_fingerprint(release_key)
    folder, boot = folder and absolute(folder), boot and absolute(boot)
    plan = install.plan(role, folder, boot, root, keep_grants=units_only)
    if only_print:
        print_units(plan.texts())
        return
    if units_only:
        install.write_units(plan)
        return
    install.install(plan, _gateway_templates() if role == "gateway" else {}, pin)
    click.echo(f"Installed pqcity-{role}.service. Its settings are in {plan.state}.")
    if pin:
        click.echo(f"It takes updates that the release key {pin[:16]}, or a successor, has signed.")
    if granted := plan.grants.names():
        click.echo(f"For its sources it may use {', '.join(granted)}.")
    if root and root != Path("/"):
        click.echo(f"It runs {this_program(root).python}, so the image must have pqcity there.")
    if not membership_path(plan.state).exists():
        click.echo(
            f"To enrol, put a token in {plan.boot}/pqcity-token.txt and boot, "
            f"or run `sudo pqcity {role} enroll TOKEN`."
        )


def _gateway_templates() -> dict[str, str]:
    from pqcity_gateway.config import FILE, TEMPLATE

    return {FILE: TEMPLATE}
