"""The web port's certificate: the city's, or else one that the server makes."""

import logging
import ssl
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from pqcity_broker import tls
from pqcity_core.errors import PqcityError

from ..config import ServerConfig

log = logging.getLogger(__name__)
OWN = "web"  # `keys/web.crt` and `keys/web.key`


def paths(folder: Path, settings: ServerConfig) -> tuple[Path, Path]:
    """The files of the certificate and its key."""
    if named := settings.web.certificate:
        return folder / named, folder / (settings.web.key or named)
    return folder / "keys" / f"{OWN}.crt", folder / "keys" / f"{OWN}.key"


def context(folder: Path, settings: ServerConfig) -> ssl.SSLContext:
    """Each new connection gets the files as they are then, so a renewal takes no restart."""
    if not settings.web.certificate:
        hosts = {settings.host, settings.web.listen} - {"0.0.0.0", "::"}
        tls.certificate(folder / "keys", OWN, sorted(hosts))
    files = paths(folder, settings)
    first = current = load(*files)
    seen = _stamps(files)

    def follow_renewal(connection: ssl.SSLObject, *_: object) -> None:
        nonlocal current, seen
        if seen != (seen := _stamps(files)):
            try:
                current = load(*files)
            except PqcityError as error:
                log.warning("%s The earlier certificate still serves.", error)
        connection.context = current

    first.sni_callback = follow_renewal
    return first


def load(certificate: Path, key: Path) -> ssl.SSLContext:
    def locked() -> str:
        raise PqcityError(f"{key} has a passphrase. Take it off with `openssl pkey`.")

    loaded = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    read(certificate)
    try:
        loaded.load_cert_chain(certificate, key, locked)
    except ssl.SSLError as error:
        raise PqcityError(
            f"{key} holds no PEM key that will serve for {certificate} ({error.reason or 'none'}). "
            "Check `key` under [web] in server.toml."
        ) from None
    except OSError as error:
        raise _unreadable(key, error) from None
    return loaded


def read(certificate: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(certificate.read_bytes())
    except OSError as error:
        raise _unreadable(certificate, error) from None
    except ValueError:
        raise PqcityError(
            f"{certificate} holds no PEM certificate, which starts with -----BEGIN CERTIFICATE. "
            "`openssl x509` and `openssl pkcs12` convert other forms."
        ) from None


def _unreadable(path: Path, error: OSError) -> PqcityError:
    return PqcityError(f"The web port cannot read {path}: {error.strerror}.")


def _stamps(files: tuple[Path, Path]) -> list[int]:
    with suppress(OSError):
        return [path.stat().st_ctime_ns for path in files]
    return []
