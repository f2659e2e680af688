"""An agent's address, with the token to send and the certificate to pin."""

import hashlib
import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from qualia_core.errors import QualiaError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(default="", repr=False)
    fingerprint: str = ""
    """The pinned certificate's SHA-256. If empty, the system's CAs verify the certificate."""

    @classmethod
    def parse(cls, link: str) -> "Endpoint":
        """Read a printed link. `QUALIA_TOKEN` and `QUALIA_FINGERPRINT` supply what it lacks."""
        address, _, fragment = link.strip().partition("#")
        try:
            parts = urlsplit(address)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise QualiaError(f"found no address like https://robot:8443 in {address!r}") from None
        given = dict(parse_qsl(fragment))
        token = given.get("token", os.environ.get("QUALIA_TOKEN", "")).strip()
        fingerprint = given.get("sha256", os.environ.get("QUALIA_FINGERPRINT", ""))
        fingerprint = re.sub(r"[\s:]", "", fingerprint).lower()
        if not re.fullmatch(r"[!-~]*", token):
            raise QualiaError("the token contains invalid characters")
        if not re.fullmatch(r"([0-9a-f]{64})?", fingerprint):
            raise QualiaError("a certificate's fingerprint is a SHA-256: 64 hexadecimal digits")
        if token and parts.scheme == "http" and parts.hostname not in _LOOPBACK:
            raise QualiaError(f"{address} would send the token in the clear: use https")
        return cls(address.rstrip("/"), token, fingerprint)

    @property
    def link(self) -> str:
        """The secrets go in the URL fragment, which a browser never sends to a server."""
        parts = {"token": self.token, "sha256": self.fingerprint}
        return f"{self.address}/#{urlencode({k: v for k, v in parts.items() if v})}".rstrip("#")

    def options(self) -> dict[str, Any]:
        """Keyword arguments for an httpx client."""
        return {
            "base_url": self.address,
            "headers": {"Authorization": f"Bearer {self.token}"} if self.token else {},
            "verify": self._context(),
            "trust_env": False,
        }

    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.fingerprint:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            context.sslsocket_class = _pinned(ssl.SSLSocket, self.fingerprint)
            context.sslobject_class = _pinned(ssl.SSLObject, self.fingerprint)
        elif self.address.startswith("https"):
            context.load_default_certs()
        return context


def is_certificate_error(error: BaseException | None) -> bool:
    """Whether a request failed because the agent's certificate was rejected."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def raise_if_untrusted(error: BaseException, address: str) -> None:
    if is_certificate_error(error):
        raise QualiaError(
            f"the agent at {address} is not trusted ({error}): give --url the whole link that "
            "`qualia link` prints on the robot"
        ) from error


def _pinned(base: Any, fingerprint: str) -> Any:
    """A subclass whose TLS handshake rejects any other certificate, before a token is sent."""

    def do_handshake(self: Any, *arguments: object) -> None:
        base.do_handshake(self, *arguments)
        if hashlib.sha256(self.getpeercert(binary_form=True)).hexdigest() != fingerprint:
            raise ssl.SSLCertVerificationError(
                ssl.SSL_ERROR_SSL, "its certificate is not the one that was pinned"
            )

    return type("Pinned", (base,), {"do_handshake": do_handshake})
