"""What the agent asks of the process that reads evidence, and how that answers."""

from typing import Literal

from pydantic import BaseModel

from qualia_core.errors import ErrorCode
from qualia_core.missions import Mission


class Question(BaseModel):
    """One line of JSON."""

    kind: Literal["extent", "outline", "window", "map", "file"]
    mission: Mission
    from_ms: int = 0
    to_ms: int = 0
    partial: bool = False
    wait_s: float = 0.0
    """For the seal of a mission that has only just ended."""


class Head(BaseModel):
    """One line of JSON, before the answer's bytes. A file's go on until the process ends."""

    size: int = 0
    is_partial: bool = False
    code: ErrorCode | None = None
    error: str = ""
