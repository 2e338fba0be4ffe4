"""The broker's own certificate, which nodes pin when they enrol."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pqcity_core.disk import files


def certificate(folder: Path) -> tuple[Path, Path]:
    """The files of the certificate and its key, made on first use. It never expires."""
    certificate_path, key_path = folder / "broker.crt", folder / "broker.key"
    if not certificate_path.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "pqcity broker")])
        signed = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(datetime(1960, 1, 1, tzinfo=UTC))
            .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .sign(key, hashes.SHA256())
        )
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        files.write(key_path, key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
        files.write(certificate_path, signed.public_bytes(pem))
    return certificate_path, key_path
