"""rosbag2's `metadata.yaml`, in version 5, which Humble and Jazzy both read.

Its lines have fixed widths, so that a seal or an expiry changes a few in place. A blank line is a
file that has expired, or room for one to come. It is written whole only when that room runs out.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from qualia_arena_recorder.receipts import Seal
from qualia_arena_recorder.segment import Channel
from qualia_core.storage.files import write_atomically

METADATA = "metadata.yaml"
MIN_SPARE_LINES = 16
_FILES_KEY = b"  files:\n"
_NAME_MARGIN, _NUMBERS_WIDTH = 12, 160


class Span(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    message_count: int


class BagMetadata:
    """A `metadata.yaml` as this process last wrote it."""

    def __init__(
        self, folder: Path, spans: Sequence[Span], counts: Iterable[tuple[Channel, int]]
    ) -> None:
        """Writes it whole."""
        self._path, self._counts = folder / METADATA, Counter(dict(counts))
        self._spans = {span.name: (line, span) for line, span in enumerate(spans)}
        self._used = len(spans)
        self._room = self._used + max(self._used // 2, MIN_SPARE_LINES)
        self._width = max(len(json.dumps(span.name)) for span in spans) + _NAME_MARGIN
        head = self._head()
        self._paths_at = len(head)
        self._files_at = len(head) + self._room * self._width + len(_FILES_KEY)
        paths, files = zip(*map(self._lines, spans), strict=True)
        spare = self._lines(None)[0] * (self._room - self._used)
        write_atomically(self._path, b"".join((head, *paths, spare, _FILES_KEY, *files)))
        self._written = self._identity()

    def amend(self, added: Sequence[Seal], removed: Sequence[Seal]) -> bool:
        """Returns False if it must be written whole instead, and this object is then of no use."""
        if self._identity() != self._written or self._used + len(added) > self._room:
            return False
        changed: dict[int, Span | None] = {}
        for seal in removed:
            if seal.name in self._spans:
                changed[self._spans.pop(seal.name)[0]] = None
                self._counts.subtract(dict(seal.counts))
        for seal in added:
            span = Span(seal.name, seal.start_ns, seal.end_ns, sum(n for _, n in seal.counts))
            changed[self._used], self._spans[seal.name] = span, (self._used, span)
            self._used += 1
            self._counts.update(dict(seal.counts))
        lines = {number: self._lines(span) for number, span in changed.items()}
        if not self._spans or len(head := self._head()) != self._paths_at:
            return False
        if any(len(path) != self._width for path, _ in lines.values()):
            return False
        with self._path.open("r+b") as file:
            # The page cache may hold the file in large folios, each of which is dirtied whole.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for number, (path, extent) in lines.items():
                for offset, line in ((self._files_at, extent), (self._paths_at, path)):
                    file.seek(offset + number * len(line))
                    file.write(line)
            file.seek(0)
            file.write(head)
            file.flush()
            os.fdatasync(file.fileno())
        self._written = self._identity()
        return True

    def _head(self) -> bytes:
        start_ns = min(span.start_ns for _, span in self._spans.values())
        end_ns = max(span.end_ns for _, span in self._spans.values())
        topics = []
        for channel, count in self._counts.items():
            line = f'  - {{"message_count": {count:<12}, "topic_metadata": {_described(channel)}}}'
            topics.append(line if count else " " * len(line))
        lines = (
            "rosbag2_bagfile_information:",
            "  version: 5",
            "  storage_identifier: mcap",
            '  compression_format: ""',
            '  compression_mode: ""',
            f"  starting_time:\n    nanoseconds_since_epoch: {start_ns:<20}",
            f"  duration:\n    nanoseconds: {end_ns - start_ns:<20}",
            f"  message_count: {self._counts.total():<20}",
            "  topics_with_message_count:",
            *topics,
            "  relative_file_paths:\n",
        )
        return "\n".join(lines).encode()

    def _lines(self, span: Span | None) -> tuple[bytes, bytes]:
        """In `relative_file_paths` and in `files`. JSON is valid YAML, and far quicker to make."""
        path = extent = ""
        if span:
            fields = {
                "path": span.name,
                "starting_time": {"nanoseconds_since_epoch": span.start_ns},
                "duration": {"nanoseconds": span.end_ns - span.start_ns},
                "message_count": span.message_count,
            }
            path, extent = f"  - {json.dumps(span.name)}", f"  - {json.dumps(fields)}"
        width = self._width - 1
        return f"{path:{width}}\n".encode(), f"{extent:{width + _NUMBERS_WIDTH}}\n".encode()

    def _identity(self) -> tuple[int, ...]:
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()


@cache
def _described(channel: Channel) -> str:
    fields = {"name": channel.topic, "type": channel.type_name, "serialization_format": "cdr"}
    return json.dumps(fields | {"offered_qos_profiles": channel.offered_qos})
