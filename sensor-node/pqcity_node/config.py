"""`node.toml`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk import config, files
from pqcity_core.disk.config import NotNegative, Port, Positive
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import SOUND, allows, standard_entries
from pqcity_core.protocol.keys import DEFAULT_CIPHER, standard_backends, standard_name
from pqcity_core.protocol.limits import MAX_RECORDS

from .sources import Table

FILE = "node.toml"
TEMPLATE = """\
# This node's settings. A line that starts with # shows the default; remove the # to change it.

# The algorithm pair. Unless it is named here, the fleet's default applies. A running node takes up
# a change within seconds, backlog included. `pqcity algorithms` lists the choices.
# kem = "X-Wing"
# signature = "ML-DSA-65"

# The floor: the server's default is used only if it has one of these statuses or names.
# allow = ["standard", "candidate", "legacy"]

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
# up a change within seconds. Its `type` is w1, iio, modbus, serial, command or csv, and
# `pqcity node sensors` prints the lines for what is attached. With no type, the source is a
# SensorThings service, an Observations URL, a Datastream or a saved response.
# [[source]]
# url = "https://sensors.example.org/v1.1"
"""


class BrokerConfig(Struct, frozen=True):
    """Overrides for what enrolment gave."""

    host: str | None = None
    port: Port | None = None
    username: str | None = None
    password: str | None = None


class OutboxConfig(Struct, frozen=True):
    max_mb: Positive = 512
    keep_mb: NotNegative = 64  # of receipted batches, in case the server is restored
    when_full: Literal["pause", "drop-oldest"] = "pause"


class NodeConfig(Struct):
    kem: str | None = None
    signature: str | None = None
    cipher: str = DEFAULT_CIPHER
    allow: tuple[str, ...] = SOUND
    mode: Literal["auto", "message", "channel"] | None = None  # or the default at enrolment
    compression: Literal["zstd", "none"] = "zstd"
    transport: Literal["mqtt", "http", "coap"] | None = None  # MQTT if enrolment gave a broker
    server: str | None = None  # the URL in the token, unless given
    device: str = field(default_factory=machine.device)
    batch_size: Annotated[int, Meta(ge=1, le=MAX_RECORDS)] = 100
    flush_interval: NotNegative = 5
    heartbeat_interval: Positive | None = None
    checkpoint_interval: Positive | None = None
    backends: dict[str, str] = {}
    broker: BrokerConfig = BrokerConfig()
    outbox: OutboxConfig = OutboxConfig()
    source: list[Table] = []

    def __post_init__(self) -> None:
        self.kem = self.kem and standard_name(self.kem, "kem")
        self.signature = self.signature and standard_name(self.signature, "signature")
        self.cipher = standard_name(self.cipher, "cipher")
        self.backends = standard_backends(self.backends)
        self.allow = standard_entries(self.allow)
        for kind in ("kem", "signature"):
            rows = (
                row for row in crypto.ALGORITHMS if row.kind == kind and allows(self.allow, row)
            )
            if not (getattr(self, kind) or any(row.available for row in rows)):
                raise ValueError(f"`allow` holds no {kind} that is installed. Add one.")
        if self.device != machine.printable(self.device):
            raise ValueError("device must be at most 100 plain ASCII characters, with no accents")


def load(folder: Path, **overrides: Any) -> NodeConfig:
    """The file's settings, with the overrides that are not None."""
    path = folder / FILE
    saved = config.load(path, NodeConfig) if path.exists() else NodeConfig()
    given = {key: value for key, value in overrides.items() if value is not None}
    given["device"] = machine.printable(given.get("device", saved.device))
    try:
        return NodeConfig(**structs.asdict(saved) | given)
    except ValueError as error:
        raise PqcityError(str(error)) from None


def write_template(folder: Path) -> None:
    """Unless there are settings already."""
    if not (folder / FILE).exists():
        files.write(folder / FILE, TEMPLATE.encode())
