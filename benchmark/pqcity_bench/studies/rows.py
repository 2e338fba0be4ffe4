"""The columns of each CSV file. Times are microseconds; what was not measured is None.

`mean_us` is ranked, and `unscaled_mean_us` is the mean as it was clocked. `ci_low_us` and
`ci_high_us` are its 95% interval, from Student's t on the rounds' means. `rounds` is 0 for a row
that was timed in one stretch, and such times tie unless one is twice the other. `outliers` counts
runs with a modified z-score over 3.5, which stay in every figure.

`peak_kb` is the peak resident memory in a process of its own, and `growth_kb` the part that came
after the library was loaded. `energy_uj` is for one run, and includes idle power. RAPL usually
needs root, and a Pi has no counter.
"""

from typing import ClassVar

from msgspec import Struct

STEPS = (
    "encapsulate",
    "encrypt",
    "node_hash",
    "sign",
    "server_hash",
    "verify",
    "decapsulate",
    "decrypt",
)


class Row(Struct, kw_only=True):
    FILE: ClassVar[str]
    JOB: ClassVar[tuple[str, ...]]
    """The columns that name one unit of work, which is what a resumed run passes over."""

    device: str = ""
    problem: str = ""
    """Why the row has no figures."""

    @property
    def job(self) -> tuple[object, ...]:
        return tuple(getattr(self, column) for column in self.JOB)

    @property
    def title(self) -> str:
        return " ".join(str(part) for part in self.job if not isinstance(part, bool))


class Primitive(Row, kw_only=True):
    FILE = "primitives"
    JOB = ("algorithm", "backend")

    algorithm: str
    backend: str
    kind: str
    family: str
    level: int
    status: str
    operation: str = ""
    runs: int = 0
    rounds: int = 0
    """0 in the first release's files, which timed each algorithm in one stretch."""
    mean_us: float | None = None
    median_us: float | None = None
    deviation_us: float | None = None
    p95_us: float | None = None
    ci_low_us: float | None = None
    ci_high_us: float | None = None
    outliers: int | None = None
    reference_us: float | None = None
    unscaled_mean_us: float | None = None
    energy_uj: float | None = None
    public_bytes: int | None = None
    secret_bytes: int | None = None
    output_bytes: int | None = None
    peak_kb: int | None = None
    growth_kb: int | None = None


class Step(Primitive, kw_only=True):
    """An operation as `pairs` ran it: by the wall clock, on the back end that nodes take."""

    FILE = "steps"


class Count(Row, kw_only=True):
    """Instructions for one call. `device` names an emulated processor, and no measured machine."""

    FILE = "instructions"
    JOB = ("algorithm", "backend")

    algorithm: str
    backend: str
    family: str
    library: str = ""
    operation: str = ""
    runs: int = 0
    rounds: int = 0
    instructions: int | None = None
    ci_low: int | None = None
    ci_high: int | None = None


class Leak(Row, kw_only=True):
    """One t-test, made twice. Differences are the first class's time less the second's."""

    FILE = "leakage"
    JOB = ("subject", "backend")

    subject: str
    backend: str
    classes: str = ""
    runs: int = 0
    flagged: bool | None = None
    first_t: float | None = None
    second_t: float | None = None
    difference_ns: float | None = None
    detectable_ns: float | None = None
    """The smallest difference that would have been flagged."""


class Scaling(Row, kw_only=True):
    FILE = "scaling"
    JOB = ("algorithm", "backend")

    algorithm: str
    backend: str
    workers: int = 0
    using: str = ""
    per_second: float | None = None
    speedup: float | None = None


class Payload(Row, kw_only=True):
    FILE = "payload"
    JOB = ("kem", "cipher", "size_bytes")

    kem: str
    cipher: str
    size_bytes: int
    kem_backend: str = ""
    cipher_backend: str = ""
    runs: int = 0
    encrypt_us: float | None = None
    decrypt_us: float | None = None
    added_bytes: int | None = None
    peak_kb: int | None = None
    each_block_extrapolated_us: float | None = None
    each_block_extrapolated_bytes: int | None = None


class Handshake(Row, kw_only=True):
    FILE = "tls"
    JOB = ("group", "signature")

    group: str
    signature: str
    kind: str
    program: str = ""
    client_bytes: int | None = None
    server_bytes: int | None = None
    runs: int = 0
    rounds: int = 0
    mean_us: float | None = None
    median_us: float | None = None
    deviation_us: float | None = None
    p95_us: float | None = None
    ci_low_us: float | None = None
    ci_high_us: float | None = None
    outliers: int | None = None


class Pair(Row, kw_only=True):
    """Times are medians over the messages."""

    FILE = "pairs"
    JOB = ("kem", "signature", "transport", "compression", "server")

    kem: str
    signature: str
    transport: str
    compression: bool
    server: str
    kem_backend: str = ""
    signature_backend: str = ""
    runs: int = 0
    rounds: int = 0
    encapsulate_us: float | None = None
    encrypt_us: float | None = None
    node_hash_us: float | None = None
    sign_us: float | None = None
    server_hash_us: float | None = None
    verify_us: float | None = None
    decapsulate_us: float | None = None
    decrypt_us: float | None = None
    round_trip_us: float | None = None
    round_trip_p95_us: float | None = None
    frame_bytes: int | None = None
    receipt_bytes: int | None = None
    packets_1500: int | None = None
    packets_512: int | None = None
    packets_256: int | None = None
