"""The files that bags are kept in, read from the front so that a cut one gives what it holds.

Stock readers start from the index at a file's end, which is just what a power cut takes away,
and they drop a cut chunk whole, though it can hold a minute of scans.
"""

import bz2
import io
import shutil
import sqlite3
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32

from qualia_core.errors import QualiaError
from qualia_core.logs.db3_recovery import is_cut, salvage
from qualia_core.logs.formats import MCAP, ROS1, SQLITE, ZSTD, magic_of

MAX_RECORD_BYTES = 1 << 30

_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    "none": bytes,
    "bz2": lambda data: bz2.BZ2Decompressor().decompress(data),
    "lz4": lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data),
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}
_DAMAGE = (
    *(EOFError, KeyError, OSError, RuntimeError, ValueError, struct.error),
    *(McapError, ReaderError, sqlite3.DatabaseError, zstandard.ZstdError),
)


class BagTopic(NamedTuple):
    name: str
    message_type: str
    encoding: str


class Record(NamedTuple):
    topic: BagTopic
    logged_ns: int
    data: bytes


def read_records(path: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    """Every whole message before the file's end, or before its first damage."""
    try:
        yield from _records(path)
    except _DAMAGE:
        warn(f"{path.name} is cut short or damaged: read up to there")


def _records(path: Path) -> Iterator[Record]:
    readers = {MCAP: _mcap, ROS1: _ros1, SQLITE: _sqlite, ZSTD: _zstd}
    return readers[magic_of(path)](path)


def _zstd(path: Path) -> Iterator[Record]:
    """A file that rosbag2 compressed whole. SQLite has to seek, so it is unpacked on disk."""
    with tempfile.TemporaryDirectory(prefix="qualia-") as folder:
        unpacked = Path(folder, path.stem)
        try:
            with zstandard.open(path) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)
        except OSError as error:
            raise QualiaError(f"cannot unpack {path} in {folder}: {error.strerror}") from error
        yield from _records(unpacked)


def _sqlite(path: Path) -> Iterator[Record]:
    # Immutable works in a read-only folder, but would miss a dead recorder's write-ahead log.
    journalled = Path(f"{path}-wal").exists()
    uri = f"{path.resolve().as_uri()}?{'mode=ro' if journalled else 'immutable=1'}"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # or SQLite refuses a cut file outright
        listed = database.execute("SELECT id, name, type, serialization_format FROM topics")
        topics = {number: BagTopic(*map(str, fields)) for number, *fields in listed}
        rows: Iterator[tuple[int, int, bytes]]
        if is_cut(path) and not journalled:
            rows = salvage(path)
        else:
            rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
        for number, logged_ns, data in rows:
            if not (isinstance(data, bytes) and isinstance(logged_ns, int)):
                raise ValueError("the row is corrupt")
            yield Record(topics[number], logged_ns, _unpacked(data))


def _mcap(path: Path) -> Iterator[Record]:
    types: dict[int, str] = {}
    topics: dict[int, BagTopic] = {}
    with path.open("rb") as file:
        file.seek(len(MCAP))
        for opcode, body in _mcap_records(file):
            if opcode == Opcode.MESSAGE:
                number, _, logged_ns = struct.unpack_from("<HIQ", body)
                yield Record(topics[number], logged_ns, _unpacked(body[22:]))
            elif opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(io.BytesIO(body)))
                types[schema.id] = schema.name
            elif opcode == Opcode.CHANNEL:
                channel = Channel.read(ReadDataStream(io.BytesIO(body)))
                message_type = types.get(channel.schema_id, "")
                topics[channel.id] = BagTopic(channel.topic, message_type, channel.message_encoding)
            elif opcode == Opcode.FOOTER:
                return
    raise EOFError


def _mcap_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    while head := stream.read(9):
        opcode, size = struct.unpack("<BQ", head)
        if not opcode:
            raise EOFError  # zeros, where a power cut left blocks unwritten
        body = _read(stream, size)
        if opcode == Opcode.CHUNK:
            crc, name_size = struct.unpack_from("<II", body, 24)
            chunk = _decompressed(body[32 : 32 + name_size].decode(), body[40 + name_size :])
            if len(body) == size and crc not in (0, zlib.crc32(chunk)):
                raise ValueError("the chunk is corrupt")
            yield from _mcap_records(io.BytesIO(chunk))
        if len(body) < size:
            raise EOFError
        yield opcode, body


def _ros1(path: Path) -> Iterator[Record]:
    topics: dict[int, BagTopic] = {}
    indexed = False
    with path.open("rb") as file:
        file.seek(len(ROS1))
        for header, body in _ros1_records(file):
            operation = header.get_uint8("op")
            if operation == RecordType.MSGDATA:
                yield Record(topics[header.get_uint32("conn")], header.get_time("time"), body)
            elif operation == RecordType.CONNECTION:
                described = Header.read(io.BytesIO(struct.pack("<I", len(body)) + body))
                topic = BagTopic(header.get_string("topic"), described.get_string("type"), "ros1")
                topics[header.get_uint32("conn")] = topic
            elif operation == RecordType.BAGHEADER and header.get("encryptor"):
                raise QualiaError(f"{path} is encrypted: run `rosbag decrypt` on it first")
            indexed |= operation == RecordType.CHUNK_INFO
    if not indexed:
        raise EOFError


def _ros1_records(stream: IO[bytes]) -> Iterator[tuple[Header, bytes]]:
    while stream.read(1):
        stream.seek(-1, io.SEEK_CUR)
        header = Header.read(stream)  # type: ignore[arg-type]
        size = read_uint32(stream)  # type: ignore[arg-type]
        body = _read(stream, size)
        if header.get_uint8("op") == RecordType.CHUNK:
            chunk = _decompressed(header.get_string("compression"), body)
            yield from _ros1_records(io.BytesIO(chunk))
        if len(body) < size:
            raise EOFError
        yield header, body


def _read(stream: IO[bytes], size: int) -> bytes:
    if size > MAX_RECORD_BYTES:
        raise ValueError("the record's size is corrupt")
    return stream.read(size)


def _decompressed(compression: str, data: bytes) -> bytes:
    """As much of a chunk as there is."""
    return _DECOMPRESSORS[compression](data)


def _unpacked(message: bytes) -> bytes:
    """rosbag2 can compress each message. A plain one starts with CDR's header instead."""
    return _decompressed("zstd", message) if message.startswith(ZSTD) else message
