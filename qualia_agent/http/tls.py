"""The TLS certificate: the user's own, or a self-signed one that is generated once per home."""

import hashlib
import re
import socket
import ssl
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.settings.schema import Agent
from qualia_core.state.home import Home
from qualia_core.storage.files import write_atomically


@dataclass(frozen=True)
class Certificate:
    path: Path
    key_path: Path

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the first certificate in the file, as a browser shows it."""
        pem = self.path.read_text(errors="replace")
        first = re.findall(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", pem)[0]
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first)).hexdigest()


def certificate_of(home: Home, agent: Agent) -> Certificate:
    if agent.certificate:
        certificate = Certificate(agent.certificate, agent.private_key or agent.certificate)
    else:
        certificate = Certificate(home.path / "tls/certificate.pem", home.path / "tls/key.pem")
        if not certificate.path.exists():
            _generate_self_signed(certificate)
    try:  # with a password, or OpenSSL would prompt for one
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.path, certificate.key_path, password="")
    except OSError as error:
        raise QualiaError(
            f"cannot serve {certificate.path} with the key {certificate.key_path} "
            f"({error.strerror}): they must be a matching pair of PEM files, with no passphrase"
        ) from error
    return certificate


def _generate_self_signed(certificate: Certificate) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, host = ec.generate_private_key(ec.SECP256R1()), socket.gethostname().encode("idna")
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Qualia")])
    # Clients pin it, and the robot's clock may be unset, so it is valid at any date.
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1))
        .not_valid_after(datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host.decode())]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    certificate.path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(certificate.key_path, secret, mode=0o600)
    write_atomically(certificate.path, signed.public_bytes(pem))
