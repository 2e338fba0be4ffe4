"""`node.toml`."""

from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import field, structs

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk import config, files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import (
    DEFAULT_KEM,
    DEFAULT_SIGNATURE,
)

from ..inputs.threads import check_names
from ..inputs.types import Input
from ..uplink.settings import UplinkSettings

FILE = "node.toml"
FLAG = "a flag"
TEMPLATE = """\
# This node's settings. A line that starts with # shows the default; remove the # to change it.

# The algorithm pair. Unless it is named here, the fleet's default applies. A running node takes up
# a change within seconds, backlog included. `pqcity algorithms` lists the choices.
# kem = "X-Wing"
# signature = "ML-DSA-65"

# The server may set the pair, the mode and the intervals, unless this file does, and add sources.
# remote_settings = true

# The server may ask for the recent log and run `doctor`. Passwords are left out of both.
# remote_examination = true

# The floor: the server's choice of pair is used only if it has one of these statuses or names.
# allow = ["standard", "candidate", "legacy"]

# Megabytes that the server's trials of pairs may cost in 30 days of running. 0 refuses them.
# trial_mb_a_month = 20

# "auto" signs a large batch at once, and sends a small one on a channel, for a checkpoint to sign.
# "message" signs every batch, and "channel" costs the fewest bytes.
# mode = "auto"

# A batch leaves when it has this many readings, or after this many seconds.
# batch_size = 100
# flush_interval = 5

# Seconds between heartbeats. Unless this is set, one that says nothing new is an empty frame.
# heartbeat_interval = 900

# Megabytes of readings to hold while the server is out of reach. When they are used up, "pause"
# stops reading the sources, and "drop-oldest" drops readings and counts them as lost.
# outbox.max_mb = 512
# outbox.when_full = "pause"

# What to read. Repeat the section for each source, below all the keys above; a running node takes
# up a change within seconds. Its `type` is w1, iio, hwmon, modbus, serial, command or csv, and
# The command `sensors` prints the lines for what is attached. With no type, the source is a
# SensorThings service, an Observations URL, a Datastream or a saved response.
# [[source]]
# url = "https://sensors.example.org/v1.1"
"""


class NodeConfig(UplinkSettings, dict=True):
    remote_settings: bool = True
    remote_examination: bool = True
    source_hosts: tuple[str, ...] | None = None  # patterns; the server's sources may use no other
    source: list[Input] = field(default_factory=list)

    @cached_property
    def origins(self) -> dict[str, str]:
        """Where each key that is set comes from. `load` adds those that are set to a default."""
        defaults = structs.asdict(NodeConfig())
        return {key: FILE for key, value in defaults.items() if getattr(self, key) != value}


def load(folder: Path, **overrides: Any) -> NodeConfig:
    """The file's settings, with the overrides that are not None."""
    path = folder / FILE
    saved = config.load(path, NodeConfig) if path.exists() else NodeConfig()
    named = config.load(path, dict) if path.exists() else {}
    given = {key: value for key, value in overrides.items() if value is not None}
    values = structs.asdict(saved) | given
    values["device"] = machine.printable(values["device"])
    try:
        settings = NodeConfig(**values)
    except ValueError as error:
        raise PqcityError(str(error)) from None
    settings.origins = dict.fromkeys(named, FILE) | dict.fromkeys(given, FLAG)
    return settings


def load_runnable(folder: Path) -> NodeConfig:
    """Also raises if its algorithms are not installed, or its sources cannot run together."""
    settings = load(folder)
    kem, signature = settings.kem or DEFAULT_KEM, settings.signature or DEFAULT_SIGNATURE
    crypto.kem(kem, settings.backends.get(kem))
    crypto.signature(signature, settings.backends.get(signature))
    crypto.cipher(settings.cipher, settings.backends.get(settings.cipher))
    check_names([source.open(folder).name for source in settings.source])
    return settings


def write_template(folder: Path) -> None:
    """Unless there are settings already."""
    if not (folder / FILE).exists():
        files.write(folder / FILE, TEMPLATE.encode())
