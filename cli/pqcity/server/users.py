"""`pqcity server user`."""

from pathlib import Path

import click

from .options import server_folder
from .output import Times, json_option, print_json, print_table


@click.group()
def user() -> None:
    """Give colleagues accounts for the pages and the API."""


@user.command()
@server_folder
@click.argument("name")
@click.option(
    "--district",
    "districts",
    multiple=True,
    help="Show them only this district, by name or pattern. Repeat it for more.",
)
@click.option("--ask-password", is_flag=True, help="Type a password, in place of a random one.")
@click.option("--no-password", is_flag=True, help="Only a proxy can log them in.")
@click.option("--replace", is_flag=True, help="Make an account anew, with the districts given now.")
def add(
    folder: Path,
    name: str,
    districts: tuple[str, ...],
    ask_password: bool,
    no_password: bool,
    replace: bool,
) -> None:
    """Add an account, and print its password.

    From the first account on, the pages ask everybody to log in."""
    from pqcity_server import config
    from pqcity_server.config import accounts
    from pqcity_server.control import users
    from pqcity_server.query.restricted import Share, districts_in
    from pqcity_server.store import open_store

    if ask_password and no_password:
        raise click.UsageError("Give either --ask-password or --no-password.")
    if no_password and not config.load(folder).web.user_header:
        raise click.UsageError("--no-password needs `user_header` under [web] in server.toml.")
    if replace and not districts and (old := accounts.load(folder).get(name)) and old.districts:
        raise click.UsageError(
            f"{old.name} sees only {', '.join(old.districts)}. Give --district again, or remove "
            "the account and add one that sees everything."
        )
    with open_store(folder, read_only=True) as db:
        unknown = [each for each in districts if not districts_in(db, Share((each.strip(),)))]
    password = None if no_password else users.new_password()
    if ask_password:
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    account = users.add(folder, name, password, districts, replace=replace)
    click.echo(f"Added {account.name}, who sees {', '.join(account.districts) or 'everything'}.")
    if password and not ask_password:
        click.echo(f"Password, shown only now: {password}")
    for each in unknown:
        click.echo(f"No node or series is in the district {each!r} yet.", err=True)


@user.command()
@server_folder
@click.argument("name")
def remove(folder: Path, name: str) -> None:
    """Remove an account. Its next request is refused."""
    from pqcity_server.control import users

    click.echo(f"Removed {users.remove(folder, name).name}.")


@user.command("list")
@server_folder
@json_option
def list_(folder: Path, as_json: bool) -> None:
    """List the accounts."""
    from pqcity_server import config
    from pqcity_server.config import accounts

    config.require_server(folder)
    found, times = (
        [each for _, each in sorted(accounts.load(folder).by_name.items())],
        Times(folder),
    )
    if as_json:
        return print_json(
            [
                {
                    "name": a.name,
                    "districts": a.districts,
                    "password": bool(a.hash),
                    "added": a.added,
                }
                for a in found
            ]
        )
    rows = [
        (
            each.name,
            ", ".join(each.districts) or "everything",
            "password" if each.hash else "proxy",
            times.date(each.added),
        )
        for each in found
    ]
    return (
        print_table(rows, ("name", "sees", "logs in by", "added")) if rows else click.echo("None.")
    )


COMMANDS = [user]
