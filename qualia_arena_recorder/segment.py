"""Writes and reads a segment: one MCAP file of evidence, as rosbag2 would write it."""

import fcntl
import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import yaml
from mcap import records
from mcap.writer import CompressionType, Writer
from pydantic import BaseModel, ConfigDict

from qualia_arena_recorder.payloads import PICTURES_TOPIC, THINNED_TOPIC, ThinnedStretch, picture_in
from qualia_core import __version__
from qualia_core.logs.streams import read_intact_chunks
from qualia_core.storage.files import sync_folder
from qualia_core.storage.locks import is_flocked

PARTIAL = ".partial"
_INFINITE_DURATION = {"sec": 2**31 - 1, "nsec": 2**32 - 1}
_QOS_KEY = "offered_qos_profiles"


class Channel(BaseModel):
    model_config = ConfigDict(frozen=True)

    topic: str
    type_name: str
    latched: bool

    @property
    def is_thinning_note(self) -> bool:
        return self.topic.endswith(f"/{THINNED_TOPIC}")

    @property
    def is_pictures(self) -> bool:
        return self.topic.endswith(f"/{PICTURES_TOPIC}")

    @property
    def offered_qos(self) -> str:
        """In the integer enums that both Humble and Jazzy read."""
        profile = {
            "history": 1,
            "depth": 10,
            "reliability": 1,
            "durability": 1 if self.latched else 2,
            "deadline": dict(_INFINITE_DURATION),
            "lifespan": dict(_INFINITE_DURATION),
            "liveliness": 1,
            "liveliness_lease_duration": dict(_INFINITE_DURATION),
            "avoid_ros_namespace_conventions": False,
        }
        return yaml.safe_dump([profile], sort_keys=False)


@dataclass(frozen=True, slots=True)
class Message:
    channel: Channel
    schema: str
    received_ns: int
    cdr: bytes


class Contents(BaseModel):
    """What a finished segment holds."""

    sha256: str
    size_bytes: int
    start_ns: int
    end_ns: int
    counts: list[tuple[Channel, int]]
    thinned: bool = False
    """It holds only samples of a time when nothing happened."""
    pictures: dict[str, int] = {}
    """The offset of each picture's chunk, by the picture's SHA-256."""


class McapWriter:
    """Writes messages as rosbag2 would. It needs only the stream's `write`, `flush` and `tell`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._writer = Writer(stream, compression=CompressionType.ZSTD)
        self._writer.start(profile="ros2", library=f"qualia {__version__}")
        self._channel_ids: dict[Channel, int] = {}
        self._counts: Counter[int] = Counter()

    @property
    def is_empty(self) -> bool:
        return not self._counts

    def counts(self) -> list[tuple[Channel, int]]:
        return [(channel, self._counts[number]) for channel, number in self._channel_ids.items()]

    def write(self, message: Message) -> None:
        channel, at_ns = message.channel, message.received_ns
        if (number := self._channel_ids.get(channel)) is None:
            schema = self._writer.register_schema(
                channel.type_name, "ros2msg", message.schema.encode()
            )
            number = self._channel_ids[channel] = self._writer.register_channel(
                channel.topic, "cdr", schema, {_QOS_KEY: channel.offered_qos}
            )
        self._counts[number] += 1
        self._writer.add_message(number, at_ns, message.cdr, at_ns, self._counts[number])

    def add_metadata(self, name: str, fields: dict[str, str]) -> None:
        self._writer.add_metadata(name, fields)

    def end_chunk(self) -> None:
        self._writer.flush()  # type: ignore[no-untyped-call]

    def finish(self) -> None:
        """Write the index."""
        self._writer.finish()  # type: ignore[no-untyped-call]


class Segment:
    """A file being written. The writer holds a lock on it, so that recovery leaves it alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start_ns = self._end_ns = 0
        self.thinned = False
        self.pictures: dict[str, int] = {}
        self._file = path.open("xb")
        sync_folder(path.parent)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._writer = McapWriter(self._file)

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def write(self, message: Message) -> str:
        """Returns the SHA-256 of the picture that it holds, if any. A picture is written once."""
        channel, at_ns, sha256 = message.channel, message.received_ns, ""
        if channel.is_pictures and (picture := picture_in(message.cdr)):
            if (sha256 := hashlib.sha256(picture.data).hexdigest()) in self.pictures:
                return sha256
            self._writer.end_chunk()
            self.pictures[sha256] = self.size_bytes
        elif channel.is_thinning_note:
            self.thinned = True
            self._end_ns = max(self._end_ns, ThinnedStretch.from_cdr(message.cdr).to_ns)
        self.start_ns = at_ns if self._writer.is_empty else min(self.start_ns, at_ns)
        self._end_ns = max(self._end_ns, at_ns)
        self._writer.write(message)
        return sha256

    def flush(self) -> None:
        """Put everything so far on disk; the writer keeps its open chunk in memory."""
        self._writer.end_chunk()
        os.fsync(self._file.fileno())

    def finish(self) -> Contents:
        """Write the index, fsync and hash. The lock is held until `close`."""
        self._writer.finish()
        self._file.flush()
        os.fsync(self._file.fileno())
        return Contents(
            sha256=sha256_of(self.path),
            size_bytes=self.size_bytes,
            start_ns=self.start_ns,
            end_ns=self._end_ns,
            thinned=self.thinned,
            pictures=self.pictures,
            counts=self._writer.counts(),
        )

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, what is still buffered is lost either way
            self._file.close()


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def has_writer(path: Path) -> bool:
    with path.open("rb") as file:
        return is_flocked(file.fileno())


def messages_in(path: Path) -> Iterator[Message]:
    """The messages of every intact chunk of a segment, finished or not."""
    schemas: dict[int, records.Schema] = {}
    channels: dict[int, tuple[Channel, str]] = {}
    for record in read_intact_chunks(path):
        if isinstance(record, records.Schema):
            schemas[record.id] = record
        elif isinstance(record, records.Channel) and (schema := schemas.get(record.schema_id)):
            latched = yaml.safe_load(record.metadata[_QOS_KEY])[0]["durability"] == 1
            channel = Channel(topic=record.topic, type_name=schema.name, latched=latched)
            channels[record.id] = channel, schema.data.decode()
        elif isinstance(record, records.Message) and record.channel_id in channels:
            yield Message(*channels[record.channel_id], record.log_time, record.data)
