"""Tells the server that node.toml keeps the node from starting.

The report is a probe over HTTP: signed by the node's identity, granted nothing, and with one fixed
word for the cause. So it needs no pair, and gives away nothing of node.toml.
"""

import logging
from contextlib import closing, suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.sync import Trouble
from pqcity_crypto import CryptoError

from ..settings import config
from ..uplink.credentials import LOCK, Credentials
from ..uplink.link import RequestLink
from ..uplink.probe import NoAnswer, Probe
from ..uplink.settings import UplinkSettings

REPORT_SECONDS = 5  # that a failing start waits for the server's answer


def report_broken_config(folder: Path) -> None:
    """If node.toml is what keeps the node from starting. Logs nothing and raises nothing.

    systemd starts a failing node again and again, so it reports once until the next granted sync.
    """
    with suppress(PqcityError, CryptoError, OSError):
        credentials = Credentials(folder)
        if credentials.membership.reported_broken or not _is_broken(folder):
            return
        if lock := files.lock(folder / LOCK):  # else a node runs, and its heartbeat says so
            with lock:
                if _is_answered(credentials):
                    credentials.update(reported_broken=True)


def _is_broken(folder: Path) -> bool:
    try:
        config.load_runnable(folder)
    except (PqcityError, CryptoError, OSError):
        return True
    return False


def _is_answered(credentials: Credentials) -> bool:
    """At the address from the server, since node.toml cannot say of another."""
    logging.getLogger(RequestLink.__module__).disabled = True
    try:
        with closing(Probe(credentials, UplinkSettings(transport="http"))) as asking:
            asking.terms(Trouble.BROKEN_CONFIG, REPORT_SECONDS)
    except PqcityError as error:
        return not isinstance(error, NoAnswer)
    return True
