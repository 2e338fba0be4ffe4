"""`pqcity server notify`."""

from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option


@click.command()
@folder_option
@click.option("--test", is_flag=True, expose_value=False, help="Changes nothing; it is a test.")
def notify(folder: Path) -> None:
    """Send a test notice to each URL of `notify`. The server need not be running."""
    from datetime import datetime

    from pqcity_core.zones import zone_named
    from pqcity_server import config
    from pqcity_server.publish.background import hide_library_logs
    from pqcity_server.publish.notices.recipient import Recipient

    hide_library_logs()
    settings = config.load(folder)
    if not settings.recipients:
        raise PqcityError(
            f'Put notify = ["mailto://…"] in {folder / config.FILE}, above the first [section].'
        )
    now = datetime.now(zone_named(settings.zone))
    body = f"{now:%Y-%m-%d %H:%M %Z}  This is a test notice from the server at {settings.host}."
    failed = 0
    for number, url in enumerate(settings.recipients, 1):
        recipient = Recipient(number, url)
        reason = recipient.send("pqcity: a test notice", body)
        click.echo(f"{recipient.name} " + (f"failed: {reason}" if reason else "took the notice."))
        failed += bool(reason)
    if failed:
        raise PqcityError(f"{failed} of {len(settings.recipients)} failed.")


COMMANDS: list[click.Command] = [notify]
