"""One thing that happened, as River stores it and as it is served."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

Tone = Literal["good", "warn", "bad", "idle"]
SEALED = "evidence_sealed"
"""The one routine kind, whose rows are folded."""


@dataclass(frozen=True)
class Entry:
    run_id: str
    stamp_ns: int
    kind: str
    tone: Tone
    title: str
    detail: str = ""
    subject: str = ""
    key: str | None = None
    """An entry whose key is already stored is dropped."""
    keywords: str = ""
    """A search finds them, and nobody sees them."""


class RiverRow(BaseModel):
    sequence: int
    run_id: str
    stamp_ns: int = Field(description="When it happened, in Unix nanoseconds.")
    kind: str = Field(examples=["mission_closed", "guard_stopped", "node_down"])
    tone: Tone
    title: str = Field(description="For people, like `detail`. The wording may change.")
    detail: str
    subject: str = Field(description="A mission's id, a segment's SHA-256, a node or a code.")
    count: int = Field(default=1, description="How many seals the row stands for. Otherwise 1.")


class RiverPage(BaseModel):
    rows: list[RiverRow] = Field(description="Newest first.")
    before: int | None = Field(description="Asks for the next page. Null on the last.")
    behind: int = Field(default=0, description="The journal's events that are yet to be read.")
