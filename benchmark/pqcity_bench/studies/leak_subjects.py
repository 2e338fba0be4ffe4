"""What `pqcity bench leakage` times: decapsulation, our comparisons of secrets, and controls.

Decapsulation is timed on a fixed valid ciphertext against random ones, on the same for invalid
ones, and on valid against invalid. The secrets are a receipt's tag, the web password and a
gateway's device key. The controls are `==`, `hmac.compare_digest`, and a loop that leaks on
purpose. The run fails unless that loop is flagged.
"""

import hmac
import operator
import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket

CONTROL = "control: a loop that leaks on purpose"


class Experiment(NamedTuple):
    classes: str
    operation: Callable[[bytes], object]
    first: Callable[[], bytes]
    """Makes an input of the first class."""
    second: Callable[[], bytes]


def experiments(subject: str, backend: str) -> Iterator[Experiment]:
    if subject in COMPARISONS:
        return COMPARISONS[subject]()
    return _decapsulation(crypto.kem(subject, backend))


def _decapsulation(kem: crypto.Kem) -> Iterator[Experiment]:
    keys = kem.generate()
    encapsulate = kem.encapsulator(keys.public)
    decapsulate = _ignoring(crypto.CryptoError, kem.decapsulator(keys.secret))

    def valid() -> bytes:
        return encapsulate()[1]

    def invalid() -> bytes:
        """One bit is flipped, in the first half: the end may be a salt, padding or X25519's."""
        ciphertext = bytearray(valid())
        ciphertext[random.randrange(len(ciphertext) // 2)] ^= 1 << random.randrange(8)
        return bytes(ciphertext)

    good, bad = valid(), invalid()
    yield Experiment("valid: fixed against random", decapsulate, lambda: good, valid)
    yield Experiment("invalid: fixed against random", decapsulate, lambda: bad, invalid)
    yield Experiment("valid against invalid", decapsulate, valid, invalid)


def _guessing(accepts: Callable[[bytes], object], secret: bytes, hexed: bool = False) -> Experiment:
    """A fixed guess that is right but for its last byte, against random guesses."""
    spell = (lambda guess: guess.hex().encode()) if hexed else bytes
    near = spell(secret[:-1] + bytes([secret[-1] ^ 1]))
    if accepts(near) or not accepts(spell(secret)):
        raise ValueError("the comparison under test does not tell the secret from a guess")
    classes = "a nearly right guess against random ones"
    return Experiment(classes, accepts, lambda: near, lambda: spell(os.urandom(len(secret))))


def _leaking_loop(secret: bytes, guess: bytes) -> bool:
    return all(ours == theirs for ours, theirs in zip(secret, guess, strict=True))


def _comparing(equal: Callable[[bytes, bytes], bool]) -> Iterator[Experiment]:
    secret = os.urandom(16)
    yield _guessing(partial(equal, secret), secret)


def _receipt_tag() -> Iterator[Experiment]:
    ticket = Ticket.of(os.urandom(32), b"a frame")
    receipt = ticket.seal(Receipt(Outcome.STORED))
    body, check = receipt[:-16], _ignoring(Refused, ticket.open)
    yield _guessing(lambda tag: check(body + tag), receipt[-16:])


def _web_password() -> Iterator[Experiment]:
    from pqcity_server.publish.web.logins import Logins

    secret = os.urandom(16)
    logins = Logins(secret.hex(), "key")
    yield _guessing(lambda guess: logins.is_shared(guess.decode()), secret, hexed=True)


def _device_key() -> Iterator[Experiment]:
    from pqcity_gateway import config, devices

    with TemporaryDirectory() as temporary:
        (Path(temporary) / config.FILE).touch()
        secret = bytes.fromhex(devices.add(Path(temporary), "meter"))
        known = devices.Devices(Path(temporary), loopback=False)
        yield _guessing(lambda guess: known.identify(guess.decode()), secret, hexed=True)


def _ignoring(
    refusal: type[Exception], operation: Callable[[bytes], object]
) -> Callable[[bytes], object]:
    def attempt(given: bytes) -> object:
        try:
            return operation(given)
        except refusal:
            return None

    return attempt


COMPARISONS: dict[str, Callable[[], Iterator[Experiment]]] = {
    CONTROL: partial(_comparing, _leaking_loop),
    "control: a plain ==": partial(_comparing, operator.eq),  # leaks by a nanosecond or two
    "control: hmac.compare_digest": partial(_comparing, hmac.compare_digest),  # should not leak
    "a receipt's tag": _receipt_tag,
    "the web password": _web_password,
    "a gateway's device key": _device_key,
}
