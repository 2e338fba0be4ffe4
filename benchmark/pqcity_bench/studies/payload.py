"""One encapsulation and a streamed cipher, for payloads of any size, in flat memory.

With an elliptic curve as the KEM this is ECIES. It is a measurement, and no format for real data.

One 64 KiB chunk is encrypted again and again, so no disk is timed. The report's "KEM for each
block" is extrapolated from one encapsulation for every 32 bytes.
"""

import os
from collections.abc import Sequence
from functools import partial
from statistics import median
from time import monotonic

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import structs

import pqcity_crypto as crypto

from .clocks import Budget
from .clocks import cpu_clock as clock
from .folder import read
from .isolate import Failed, isolated, peak_kb
from .primitives import TIMEOUT_SECONDS, why_unavailable
from .rows import Payload
from .run import Run

ECIES = "X25519"
USUAL = ("ML-KEM-768", ECIES)
SIZES = (*(10**power for power in range(3, 9)), 500_000_000, 10**9, 4 * 10**9, 16 * 10**9)
BLOCK_BYTES = 32  # what one encapsulation conveys
_CHUNK_BYTES = 65_536
_REPEAT = Budget(seconds=0.1, runs=200)


def measure(
    run: Run, kems: Sequence[crypto.Algorithm], cipher: str, largest: int, seconds: float
) -> list[Payload]:
    """A size that would take more than `seconds`, going by the smaller ones, is passed over."""
    cipher = crypto.cipher(cipher).name
    sizes = [*(size for size in SIZES if size < largest), largest]
    jobs = [
        Payload(kem=row.name, cipher=cipher, size_bytes=size, problem=why_unavailable(row))
        for row in kems
        for size in sizes
    ]

    def one(job: Payload) -> list[Payload]:
        # Below a megabyte the KEM's cost hides the cipher's, and says nothing of larger sizes.
        rates = [
            (row.encrypt_us + row.decrypt_us) / 1e6 / row.size_bytes
            for row in read(run.out, Payload)
            if row.encrypt_us and row.decrypt_us and row.size_bytes >= 10**6
            if (row.device, row.kem, row.cipher) == (run.device, job.kem, job.cipher)
        ]
        if min(rates, default=0) * job.size_bytes > seconds:
            return [structs.replace(job, problem=f"would take over {seconds:g} s")]
        return [isolated(stream, job, limit=2 * seconds + TIMEOUT_SECONDS)]

    return run.measure(jobs, one)


def stream(job: Payload) -> Payload:
    kem, cipher = crypto.kem(job.kem), crypto.cipher(job.cipher)
    keys = kem.generate()
    encapsulate, decapsulate = kem.encapsulator(keys.public), kem.decapsulator(keys.secret)
    _once(1, encapsulate, decapsulate, cipher)  # a first call may seed a generator
    passes, start = [_once(job.size_bytes, encapsulate, decapsulate, cipher)], monotonic()
    end = start + _REPEAT.seconds - sum(passes[0][:2]) / 1e9
    while monotonic() < end and len(passes) < _REPEAT.runs:
        passes.append(_once(job.size_bytes, encapsulate, decapsulate, cipher))
    sealing, opening, added = map(median, zip(*passes, strict=True))
    blocks = -(-job.size_bytes // BLOCK_BYTES)
    rounds, calls = _REPEAT.plan(clock(encapsulate)[0])
    alone = [clock(encapsulate)[0] for _ in range(rounds * calls)]
    return structs.replace(
        job,
        kem_backend=kem.backend,
        cipher_backend=cipher.backend,
        runs=len(passes),
        encrypt_us=sealing / 1000,
        decrypt_us=opening / 1000,
        added_bytes=int(added),
        peak_kb=peak_kb(),
        each_block_extrapolated_us=blocks * median(alone) / 1000,
        each_block_extrapolated_bytes=blocks * len(encapsulate()[1]),
    )


def _once(
    size: int,
    encapsulate: crypto.Encapsulate,
    decapsulate: crypto.Decapsulate,
    cipher: crypto.Cipher,
) -> tuple[int, int, int]:
    """Nanoseconds to encrypt and to decrypt, and the bytes added. Every chunk is compared."""
    chunk = os.urandom(min(size, _CHUNK_BYTES))
    sealing, (secret, ciphertext) = clock(encapsulate)
    deriving, key = clock(lambda: _derive(secret))
    opening, their_key = clock(lambda: _derive(decapsulate(ciphertext)))
    sealing, added = sealing + deriving, len(ciphertext)
    for offset in range(0, size, _CHUNK_BYTES):
        # The STREAM construction: the nonce holds the position, and marks the last chunk.
        nonce = offset.to_bytes(11) + bytes([offset + _CHUNK_BYTES >= size])
        plain = chunk[: size - offset]
        encrypting, sealed = clock(partial(cipher.encrypt, key, nonce, plain, b""))
        decrypting, opened = clock(partial(cipher.decrypt, their_key, nonce, sealed, b""))
        if opened != plain:
            raise Failed("decrypt gave a wrong answer")
        sealing, opening = sealing + encrypting, opening + decrypting
        added += len(sealed) - len(plain)
    return sealing, opening, added


def _derive(secret: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, b"pqcity bench payload").derive(secret)
