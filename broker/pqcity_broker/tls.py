"""Certificates that the server makes itself. Nodes pin the broker's when they enrol."""

from collections.abc import Sequence
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from pqcity_core.disk import files


def certificate(
    folder: Path, owner: str = "broker", hosts: Sequence[str] = ()
) -> tuple[Path, Path]:
    """The files of the certificate and its key. It is made on first use, and again if it lacks one
    of the `hosts`. It never expires."""
    certificate_path, key_path = folder / f"{owner}.crt", folder / f"{owner}.key"
    names = [_name(host) for host in hosts]
    if not certificate_path.exists() or (names and not {*names} <= _names_in(certificate_path)):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"pqcity {owner}")])
        draft = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(datetime(1960, 1, 1, tzinfo=UTC))
            .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        )
        if names:
            usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
            draft = draft.add_extension(usage, critical=False)
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        certificate_path.unlink(missing_ok=True)  # or a power cut could leave it with another key
        files.write(key_path, key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
        files.write(certificate_path, draft.sign(key, hashes.SHA256()).public_bytes(pem))
    return certificate_path, key_path


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host.partition("%")[0]))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _names_in(path: Path) -> set[x509.GeneralName]:
    try:
        extensions = x509.load_pem_x509_certificate(path.read_bytes()).extensions
        return set(extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except (ValueError, x509.ExtensionNotFound):
        return set()
