"""What the agent asks of the process that reads evidence, and how that answers."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from qualia_core.errors import ErrorCode
from qualia_core.geometry.pose import NS_PER_S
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


def unix_ns(rfc3339: str | None) -> int:
    """Of a record's time. 0 if it has none."""
    if not rfc3339:
        return 0
    return round(datetime.fromisoformat(rfc3339.replace("Z", "+00:00")).timestamp() * NS_PER_S)
