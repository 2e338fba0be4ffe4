"""`pqcity server grafana`."""

from pathlib import Path

import click

from .options import server_folder


@click.command()
@server_folder
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="/etc/grafana/provisioning",
    show_default=True,
    help="Grafana's provisioning folder.",
)
@click.option(
    "--user", default="pqcity_grafana", show_default=True, help="Grafana's role in PostgreSQL."
)
@click.option(
    "--password-file",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Where Grafana reads that role's password.",
)
@click.option(
    "--group",
    default="grafana",
    show_default=True,
    help="Grafana's group, by name or number, which is let into the SQLite database's folder.",
)
def grafana(folder: Path, out: Path, user: str, password_file: Path | None, group: str) -> None:
    """Write Grafana's data source, dashboards and alert rules."""
    from pqcity_core.errors import PqcityError
    from pqcity_server.publish.grafana import provision

    try:
        provision.write(folder, out, user, password_file)
    except PermissionError as error:
        raise PqcityError(f"{error}. Run this with sudo, or give another --out.") from None
    click.echo(f"Wrote the data source, dashboards and alert rules to {out}. Restart Grafana.")
    for obstacle in filter(None, [provision.admit(folder, group), *provision.obstacles(folder)]):
        click.echo(obstacle, err=True)


COMMANDS: list[click.Command] = [grafana]
