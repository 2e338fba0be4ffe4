"""What the table says about one algorithm."""

from typing import Literal, NamedTuple

from .backends import BACKENDS, installed
from .flaws import Advisory, against, flawed_last

Kind = Literal["kem", "signature", "cipher"]
Status = Literal["standard", "candidate", "legacy", "classical", "broken"]


class Algorithm(NamedTuple):
    name: str
    kind: Kind
    family: str
    level: int
    """The NIST security category claimed, 1 to 5; 0 for what a quantum computer breaks."""
    public_bytes: int
    secret_bytes: int
    """As specified. A back end whose `key_format` is "seed" stores 32 or 64 bytes instead."""
    output_bytes: int
    """A KEM's ciphertext, the largest signature, or a cipher's tag."""
    status: Status
    reason: str
    backends: tuple[str, ...]
    """In order of preference: maintained before retired, then the fastest."""
    output_varies: bool = False
    """Whether a signature may be shorter than `output_bytes`."""

    @property
    def available(self) -> tuple[str, ...]:
        """The installed back ends, in the order in which they are chosen. None is imported."""
        return flawed_last(self.name, filter(installed, self.backends))

    @property
    def advisories(self) -> tuple[Advisory, ...]:
        """Against any of its back ends, installed or not."""
        return tuple(found for backend in self.backends for found in against(self.name, backend))

    @property
    def remedy(self) -> str:
        """How to install a back end, or "" if one is installed."""
        if self.available:
            return ""
        return ", or ".join(dict.fromkeys(BACKENDS[name].remedy for name in self.backends))
