"""Receipts: a hash chain of the sealed segments, signed with the robot's key."""

import hashlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from qualia_arena_recorder.segment import Contents
from qualia_core.errors import CorruptFileError
from qualia_core.storage.files import write_atomically

PEM = serialization.Encoding.PEM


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


class Keys:
    """The robot's Ed25519 key, and the public half of every key that it has had."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._public: list[Ed25519PublicKey] = []

    def sign(self, text: str) -> str:
        return self._private.sign(text.encode()).hex()

    def verify_signature(self, text: str, signature: str) -> bool:
        if self._is_signed(text, signature):
            return True
        self._public = []  # there may be a new one
        for path in self._folder.glob("*.pub"):
            with suppress(ValueError):
                key = serialization.load_pem_public_key(path.read_bytes())
                if isinstance(key, Ed25519PublicKey):
                    self._public.append(key)
        return self._is_signed(text, signature)

    def _is_signed(self, text: str, signature: str) -> bool:
        for key in self._public:
            with suppress(InvalidSignature, ValueError):
                key.verify(bytes.fromhex(signature), text.encode())
                return True
        return False

    @cached_property
    def _private(self) -> Ed25519PrivateKey:
        path = self._folder / "evidence.key"
        if not path.exists():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            write_atomically(
                path, Ed25519PrivateKey.generate().private_bytes(PEM, *plain), mode=0o600
            )
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except ValueError:
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise CorruptFileError(path, "it is not an Ed25519 key")
        public = key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        path = self._folder / f"{hashlib.sha256(public).hexdigest()[:16]}.pub"
        if not path.exists() or path.read_bytes() != public:
            write_atomically(path, public)
        return key
