"""The few fields that the recorder reads from raw CDR, and the one message that it makes."""

import struct
from typing import NamedTuple

from pydantic import BaseModel

THINNED_TOPIC, PICTURES_TOPIC = "evidence_thinned", "waypoint_pictures"
_PREFIX_BYTES, _STAMP_BYTES = 4, 8


class Arrivals(BaseModel):
    """What came in on one topic during a thinned stretch."""

    received: int
    kept: int
    longest_gap_ns: tuple[int, int]
    """From when to when nothing arrived. The stretch's ends count as arrivals."""


class ThinnedStretch(BaseModel):
    """Says that messages were left out on purpose. A topic that it does not list was silent."""

    from_ns: int
    to_ns: int
    topics: dict[str, Arrivals]

    @classmethod
    def from_cdr(cls, cdr: bytes) -> "ThinnedStretch":
        return cls.model_validate_json(_sequence(cdr, _PREFIX_BYTES)[0].rstrip(b"\0"))

    def to_cdr(self) -> bytes:
        """As JSON, in a `std_msgs/String`."""
        text = self.model_dump_json().encode() + b"\0"
        return b"\0\1\0\0" + struct.pack("<I", len(text)) + text


class Picture(NamedTuple):
    data: bytes
    media_type: str


def picture_in(cdr: bytes) -> Picture | None:
    """From a `sensor_msgs/CompressedImage`. The type goes by the bytes, and not by its `format`."""
    try:
        data, _ = _sequence(cdr, _sequence(cdr, _after_header(cdr))[1])
    except struct.error:
        return None
    return Picture(data, "image/png" if data.startswith(b"\x89PNG") else "image/jpeg")


def first_status(cdr: bytes) -> tuple[bytes, int] | None:
    """The name and the level of the first status in a `DiagnosticArray`."""
    try:
        level_at = _aligned(_after_header(cdr)) + 4
        return _sequence(cdr, level_at + 1)[0], cdr[level_at]
    except struct.error:
        return None


def commands_motion(cdr: bytes) -> bool:
    """Whether the command in a `DriveStatus` is other than zero."""
    return any(struct.unpack_from(f"{_order(cdr)}2d", cdr, _PREFIX_BYTES + _STAMP_BYTES))


def _after_header(cdr: bytes) -> int:
    return _sequence(cdr, _PREFIX_BYTES + _STAMP_BYTES)[1]


def _sequence(cdr: bytes, offset: int) -> tuple[bytes, int]:
    """A string or an array of bytes, and where it ends."""
    start = _aligned(offset) + 4
    (size,) = struct.unpack_from(f"{_order(cdr)}I", cdr, start - 4)
    return cdr[start : start + size], start + size


def _aligned(offset: int) -> int:
    return offset + -offset % 4


def _order(cdr: bytes) -> str:
    return "<" if cdr[1:2] == b"\1" else ">"
