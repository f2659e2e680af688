"""Receipts: a hash chain of the sealed segments, signed with the robot's key."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from qualia_arena_recorder.segment import Contents
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import write_atomically
from qualia_core.storage.locks import folder_lock

PEM = serialization.Encoding.PEM
MAX_SEQUENCE = 2**62


class Seal(Contents):
    sequence: int
    previous: str
    """The SHA-256 of the previous receipt's body; empty for the first."""
    run_id: str
    name: str
    salvaged: bool


class Receipt(BaseModel):
    version: Literal[1] = 1
    body: str
    """A `Seal` as JSON. It stays text, so that exactly these bytes are signed."""
    signature: str

    @cached_property
    def seal(self) -> Seal:
        return Seal.model_validate_json(self.body)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body.encode()).hexdigest()


def receipt_path(segment: Path) -> Path:
    return segment.with_suffix(".receipt.json")


def expiry_text(digest: str) -> str:
    """What is signed when the segment of the receipt with that digest expires."""
    return f"expired {digest}"


def load_key(pem: bytes) -> Ed25519PublicKey | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_public_key(pem), Ed25519PublicKey):
            return key
    return None


def fingerprint_of(key: Ed25519PublicKey) -> str:
    """The SHA-256 of its `.pub` file."""
    return hashlib.sha256(_pem_of(key)).hexdigest()


def is_signed_by(key: Ed25519PublicKey, text: str, signature: str) -> bool:
    with suppress(InvalidSignature, ValueError):
        key.verify(bytes.fromhex(signature), text.encode())
        return True
    return False


class Keys:
    """The robot's Ed25519 key, and the public half of every key that it has had.

    A mirror has only the public halves, and never signs.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._private_path = folder, folder / "evidence.key"
        self._public: list[Ed25519PublicKey] = []

    @property
    def has_private(self) -> bool:
        return self._private_path.exists()

    def sign(self, text: str) -> str:
        return self._private.sign(text.encode()).hex()

    def verify_signature(self, text: str, signature: str) -> bool:
        if any(is_signed_by(key, text, signature) for key in self._public):
            return True
        self._public = self._load_public()  # there may be a new one
        return any(is_signed_by(key, text, signature) for key in self._public)

    def fingerprint(self) -> str:
        """Of the key that signs."""
        return fingerprint_of(self._private.public_key())

    def public_pem(self) -> str:
        """Of the key that signs."""
        return _pem_of(self._private.public_key()).decode()

    def pems(self) -> list[str]:
        return [_pem_of(key).decode() for key in self._load_public()]

    def add(self, pems: Iterable[str]) -> None:
        """Trust these public keys too."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for key in filter(None, (load_key(pem.encode()) for pem in pems)):
            self._store_public(key)

    def _load_public(self) -> list[Ed25519PublicKey]:
        paths = sorted(self._folder.glob("*.pub"))
        return [key for path in paths if (key := load_key(path.read_bytes()))]

    def _store_public(self, key: Ed25519PublicKey) -> None:
        path = self._folder / f"{fingerprint_of(key)[:16]}.pub"
        if not path.exists() or path.read_bytes() != _pem_of(key):
            write_atomically(path, _pem_of(key))

    @cached_property
    def _private(self) -> Ed25519PrivateKey:
        if not self.has_private:
            self._generate()
        try:
            key = serialization.load_pem_private_key(self._private_path.read_bytes(), None)
        except ValueError:
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise CorruptFileError(self._private_path, "it is not an Ed25519 key")
        self._store_public(key.public_key())
        return key

    def _generate(self) -> None:
        if Home(self._folder.parent).is_mirror():
            raise QualiaError(f"{self._folder.parent} is a mirror, so it cannot seal evidence")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with folder_lock(self._folder):  # the recorder and the agent may both need it first
            if not self.has_private:
                plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                pem = Ed25519PrivateKey.generate().private_bytes(PEM, *plain)
                write_atomically(self._private_path, pem, mode=0o600)


def _pem_of(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
