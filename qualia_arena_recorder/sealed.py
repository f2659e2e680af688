"""Reads a run's sealed evidence, and only what is as it was signed. Imports no ROS."""

import hashlib
import json
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import PurePath
from sys import intern
from typing import IO, Any, NamedTuple

import zstandard
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import ChunkIndex, Schema
from mcap_ros2.decoder import DecoderFactory

from qualia_arena_recorder.segment_index import (
    END_OF_TIME_NS,
    Gap,
    Problem,
    SealedSegment,
    SegmentIndex,
)
from qualia_arena_recorder.topic_names import TopicNames
from qualia_core.state.home import Home
from qualia_ros.topics import RUN_INFO, TF_STATIC

_RECORD, _MESSAGE = struct.Struct("<BQ"), struct.Struct("<H4xQ8x")  # its channel and its log time
_DATA_AT = _RECORD.size + _MESSAGE.size


class Record(NamedTuple):
    topic: str
    """Its name in `qualia_ros.topics` or in the settings, whatever the namespace and remapping."""
    type_name: str
    time_ns: int
    data: bytes
    sha256: str
    """Of its segment."""
    offset: int
    """The byte in the file at which its chunk begins."""
    offset_in_chunk: int
    schema: str
    """The `ros2msg` text that was recorded with it."""

    def decoded(self) -> Any:
        """By its own schema, so that any version's message reads. It is slow."""
        return decoder(self.type_name, self.schema)(self.data)


class _Channel(NamedTuple):
    topic: str
    type_name: str
    schema: str
    is_latched: bool


class RunEvidence:
    """A run's segments as they were when this was made. It writes nothing."""

    def __init__(self, home: Home, run_id: str) -> None:
        self.run_id, self.index = run_id, SegmentIndex(home, run_id)

    def read(
        self, from_ns: int = 0, to_ns: int = END_OF_TIME_NS, topics: Collection[str] | None = None
    ) -> Iterator[Record | Gap]:
        """The messages of a time range in order, with a `Gap` in place of what cannot be used.

        The latched messages that hold at `from_ns` come first, with their own earlier times. Each
        segment's repeats of them are left out.
        """
        return self.read_segments(self.index.between(from_ns, to_ns), from_ns, to_ns, topics)

    def read_segments(
        self,
        entries: Iterable[SealedSegment | Gap],
        from_ns: int = 0,
        to_ns: int = END_OF_TIME_NS,
        topics: Collection[str] | None = None,
    ) -> Iterator[Record | Gap]:
        """As `read`, of chosen entries of the index."""
        latched: dict[object, Record] = {}
        has_begun = False
        for entry in entries:
            if isinstance(entry, Gap):
                yield entry
                continue
            with self.open(entry) as file:
                if file.gap:
                    yield file.gap
                for record, is_state in file.records(topics, from_ns, to_ns):
                    if not has_begun and record.time_ns >= from_ns:
                        has_begun = True
                        yield from sorted(latched.values(), key=attrgetter("time_ns"))
                    if is_state:
                        key = record.data if record.topic == TF_STATIC.name else record.topic
                        known = latched.get(key)
                        if known and known.data == record.data and record.time_ns == entry.start_ns:
                            continue
                        latched[key] = record
                    if has_begun:
                        yield record
        if not has_begun:
            yield from sorted(latched.values(), key=attrgetter("time_ns"))

    def records(
        self, from_ns: int = 0, to_ns: int = END_OF_TIME_NS, topics: Collection[str] | None = None
    ) -> Iterator[Record]:
        """As `read`, without the gaps."""
        return (each for each in self.read(from_ns, to_ns, topics) if isinstance(each, Record))

    def check(self, segment: SealedSegment) -> Gap | None:
        """Hashes it. None if it is as it was sealed."""
        with VerifiedFile(self.index, segment, TopicNames()) as file:
            return file.gap

    def open(self, segment: SealedSegment) -> "VerifiedFile":
        return VerifiedFile(self.index, segment, self.names)

    @cached_property
    def names(self) -> TopicNames:
        return TopicNames(self._run.get("settings", {}).get("ros"))

    @property
    def recorded_homes(self) -> list[PurePath]:
        """Evidence of earlier versions names the home that it was written in."""
        return [PurePath(path) for path in self._run.get("home", {}).values()]

    @cached_property
    def _run(self) -> dict[str, Any]:
        """From `run_info`, which every segment repeats. The newest and the oldest are tried."""
        for entries in (self.index.newest_first(), self.index.between(0, END_OF_TIME_NS)):
            for segment in (each for each in entries if isinstance(each, SealedSegment)):
                with VerifiedFile(self.index, segment, TopicNames()) as file:
                    infos = [t for t in file.topics if t.rpartition("/")[2] == RUN_INFO.name]
                    for record, _ in file.records(infos):
                        with suppress(ValueError, LookupError, TypeError, struct.error):
                            return dict(json.loads(text_of(record))["run"])
                    if not file.gap:
                        break
        return {}


class VerifiedFile:
    """An open segment whose hash is that of its receipt. Any other has a `gap`, and is empty."""

    def __init__(self, index: SegmentIndex, segment: SealedSegment, names: TopicNames) -> None:
        self.gap: Gap | None = None
        self._sha256 = segment.sha256
        self._file: IO[bytes] | None = None
        self._channels: dict[int, _Channel] = {}
        self._chunks: list[ChunkIndex] = []
        try:
            if segment.path.stat().st_size == segment.size_bytes:
                self._file = segment.path.open("rb")
            if not self._file or _hash(self._file) != segment.sha256:
                self.gap = segment.gap(Problem.CHANGED)
        except OSError:
            self.gap = segment.gap(index.why_absent(segment))
        if self._file and not self.gap:
            self._file.seek(0)
            if summary := SeekingReader(self._file).get_summary():
                self._chunks = summary.chunk_indexes
                for number, channel in summary.channels.items():
                    schema = summary.schemas[channel.schema_id]
                    described = (
                        schema.name,
                        intern(schema.data.decode()),
                        channel.topic in segment.latched,
                    )
                    self._channels[number] = _Channel(names.of(channel.topic), *described)

    def __enter__(self) -> "VerifiedFile":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    @property
    def topics(self) -> set[str]:
        return {channel.topic for channel in self._channels.values()}

    def records(
        self, topics: Collection[str] | None, from_ns: int = 0, to_ns: int = END_OF_TIME_NS
    ) -> Iterator[tuple[Record, bool]]:
        """Each with whether it is latched. Latched ones come from before `from_ns` too."""
        wanted = {n: c for n, c in self._channels.items() if topics is None or c.topic in topics}
        states = {number: channel for number, channel in wanted.items() if channel.is_latched}
        for chunk in self._chunks:
            channels = wanted if chunk.message_end_time >= from_ns else states
            if chunk.message_start_time <= to_ns and channels.keys() & chunk.message_index_offsets:
                yield from self._records_in(chunk, channels, from_ns, to_ns)

    def chunk_at(self, offset: int) -> Iterator[Record]:
        """The messages of the chunk that begins exactly there, if one does."""
        for chunk in self._chunks:
            if chunk.chunk_start_offset == offset:
                found = self._records_in(chunk, self._channels, 0, END_OF_TIME_NS)
                yield from (record for record, _ in found)

    def _records_in(
        self, chunk: ChunkIndex, channels: dict[int, _Channel], from_ns: int, to_ns: int
    ) -> Iterator[tuple[Record, bool]]:
        """Split here, since the library gives no offsets, and builds objects for every message."""
        assert self._file
        offset, sha256 = chunk.chunk_start_offset, self._sha256
        self._file.seek(offset + chunk.chunk_length - chunk.compressed_size)
        data = zstandard.decompress(self._file.read(chunk.compressed_size), chunk.uncompressed_size)
        end = 0
        while (at := end) < len(data):
            opcode, size = _RECORD.unpack_from(data, at)
            end = at + _RECORD.size + size
            if opcode != Opcode.MESSAGE:
                continue
            number, time_ns = _MESSAGE.unpack_from(data, at + _RECORD.size)
            if (channel := channels.get(number)) and time_ns <= to_ns:
                topic, type_name, schema, is_state = channel
                if is_state or time_ns >= from_ns:
                    cdr = data[at + _DATA_AT : end]
                    yield (
                        Record(topic, type_name, time_ns, cdr, sha256, offset, at, schema),
                        is_state,
                    )


def text_of(record: Record) -> str:
    """From a `std_msgs/String`."""
    (size,) = struct.unpack_from("<I" if record.data[1] else ">I", record.data, 4)
    return record.data[8 : 8 + size].rstrip(b"\0").decode(errors="replace")


def _hash(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


@lru_cache(maxsize=64)
def decoder(type_name: str, schema: str) -> Callable[[bytes], Any]:
    decode = DecoderFactory().decoder_for("cdr", Schema(1, schema.encode(), "ros2msg", type_name))
    assert decode
    return decode
