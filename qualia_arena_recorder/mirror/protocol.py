"""What a robot and a mirror say to each other."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from qualia_arena_recorder.mirror.ranges import Ranges, Sequence
from qualia_arena_recorder.receipts import Receipt

CHALLENGE = r"^[0-9a-f]{64}$"
MAX_ROWS = 100  # in one answer
MAX_KEYS = 1000
_DOMAIN = "qualia evidence head 1\n"


class ChainEnd(BaseModel):
    """The newest receipt. Before the first, it is 0 with no digest."""

    sequence: Sequence = 0
    digest: Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")] = ""


class Head(BaseModel):
    """The robot's evidence, as it was after the challenge was made."""

    challenge: Annotated[str, Field(pattern=CHALLENGE)]
    end: ChainEnd
    kept: Ranges
    """The sequence numbers of the segments whose files are there, at their sealed size."""
    keys: Annotated[list[str], Field(max_length=MAX_KEYS)]
    """The public half of each key that the robot has had, as PEM."""


class SignedHead(BaseModel):
    version: Literal[1] = 1
    body: str
    """A `Head` as JSON."""
    signature: str
    key: str
    """The public half of the key that signed, as PEM."""
    expired: list[Receipt]
    """The notes of `HOME/expired/`, which have signatures of their own."""


class Row(BaseModel):
    """One of the catalog. Nothing in it is trusted before its signatures are checked."""

    sequence: Sequence
    receipt: Receipt
    expiry_signature: str | None


def signed_text(body: str) -> str:
    """All else that the key signs begins with `{` or `expired `, so neither passes as the other."""
    return _DOMAIN + body
