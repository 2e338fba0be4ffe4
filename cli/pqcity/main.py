"""The entry point, and the one place where a mistake becomes a line of text."""

import importlib
import sqlite3
import sys
from contextlib import suppress

import click

from pqcity_core import logs
from pqcity_core.errors import PqcityError
from pqcity_crypto import CryptoError

COMMANDS = ("demo", "server", "node", "gateway", "algorithms", "bench", "verify", "release")
ROLES = ("node", "gateway")


class _Commands(click.Group):
    """Each command is the attribute of its own name in the module of its own name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"pqcity.{cmd_name}"), cmd_name)
        return command


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        from pqcity_core import machine

        click.echo(f"pqcity, version {machine.version()}")
        if machine.build():
            _show_kept_updates()
        context.exit()


def _show_kept_updates() -> None:
    """The package's command runs these for their roles."""
    from pqcity_node.upkeep.versions.layout import Layout

    for role in ROLES:
        with suppress(OSError, PqcityError):
            if (layout := Layout(role)).current.exists():
                click.echo(f"pqcity {role}, version {layout.kept_build().version}, from an update")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
@click.pass_context
def pqcity(context: click.Context) -> None:
    """Post-quantum secure telemetry for smart cities."""
    logs.start()
    if context.invoked_subcommand in ROLES:
        from pqcity_node.readings.role import set_role

        set_role(context.invoked_subcommand)
        context.call_on_close(set_role)


def main() -> None:
    try:
        status = pqcity(prog_name="pqcity", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        help = f" See `{context.command_path} --help`." if context else ""
        click.echo(f"pqcity: {error.format_message()}{help}", err=True)
        status = error.exit_code
    except click.Abort:
        status = 130
    except (PqcityError, CryptoError, OSError, sqlite3.DatabaseError) as error:
        status = f"pqcity: {' '.join(str(error).splitlines())}"
    sys.exit(status)
