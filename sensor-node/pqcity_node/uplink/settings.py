"""The keys of `node.toml` that delivery goes by."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk.config import Port, Positive
from pqcity_core.protocol.allow import SOUND, allows, standard_entries
from pqcity_core.protocol.keys import (
    DEFAULT_CIPHER,
    standard_backends,
    standard_name,
)

from ..outbox.settings import OutboxSettings


class BrokerConfig(Struct, frozen=True):
    """Overrides for what enrolment gave."""

    host: str | None = None
    port: Port | None = None
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return f"BrokerConfig(host={self.host!r}, ...)"  # it may hold a password


class UplinkSettings(OutboxSettings):
    kem: str | None = None
    signature: str | None = None
    cipher: str = DEFAULT_CIPHER
    allow: tuple[str, ...] = SOUND
    mode: Literal["auto", "message", "channel"] = "auto"
    compression: Literal["zstd", "none"] = "zstd"
    transport: Literal["mqtt", "http", "coap"] | None = None  # MQTT if enrolment gave a broker
    server: str | None = None  # the URL in the token, unless given
    device: str = field(default_factory=machine.device)
    heartbeat_interval: Positive | None = None
    checkpoint_interval: Positive | None = None
    trial_mb_a_month: Annotated[float, Meta(ge=0, le=1e6)] = 20
    backends: dict[str, str] = field(default_factory=dict)
    broker: BrokerConfig = BrokerConfig()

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
