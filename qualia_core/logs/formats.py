"""Detects a log's format from its contents, and lists the files that belong to it."""

import re
from pathlib import Path

from qualia_core.errors import QualiaError

MCAP = b"\x89MCAP0\r\n"
ROS1 = b"#ROSBAG V2.0\n"
SQLITE = b"SQLite format 3\0"
ZSTD = b"\x28\xb5\x2f\xfd"

_BAG_FILE = re.compile(r"[^.].*?(?:_(?P<part>\d+))?\.(mcap|db3|bag)(\.zstd|\.active|\.partial)?")


def magic_of(path: Path) -> bytes:
    """The magic bytes that a file starts with. Empty if it is not a bag."""
    with path.open("rb") as file:
        head = file.read(len(SQLITE))
    return next((magic for magic in (MCAP, ROS1, SQLITE, ZSTD) if head.startswith(magic)), b"")


def bag_parts(folder: Path) -> tuple[list[Path], list[int]]:
    """A folder's bag files in order, and the numbers of any that are missing between them.

    `metadata.yaml` is not needed: a recorder that crashes leaves none, or a stale one.
    """
    present = {path.name for path in folder.iterdir() if path.is_file()}
    parts = sorted(
        (int(match["part"] or -1), name)
        for name in present
        if (match := _BAG_FILE.fullmatch(name))
        # `ros2 bag play` leaves the unpacked file beside the packed one.
        and Path(name).stem not in present
    )
    numbers = [number for number, _ in parts]
    if not parts:
        raise QualiaError(f"{folder} is not a log: it holds no .mcap, .db3 or .bag file")
    if len(parts) > 1 and (-1 in numbers or len(set(numbers)) < len(numbers)):
        names = ", ".join(name for _, name in parts[:8])
        raise QualiaError(f"{folder} holds several separate logs: name one of them ({names})")
    gaps = [number + 1 for number in numbers[:-1] if number + 1 not in numbers]
    return [folder / name for _, name in parts], gaps
