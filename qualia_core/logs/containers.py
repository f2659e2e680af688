"""The messages in a bag file of any format: MCAP, SQLite, ROS 1, or one of them in zstd."""

import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.records import Channel, Message, Schema

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.logs import streams
from qualia_core.logs.db3_recovery import is_truncated, salvage
from qualia_core.logs.formats import MCAP, ROS1, SQLITE, ZSTD, magic_of
from qualia_core.logs.streams import CORRUPTION_ERRORS, DECOMPRESSORS, Ros1Op


class BagTopic(NamedTuple):
    name: str
    message_type: str
    encoding: str


class BagRecord(NamedTuple):
    topic: BagTopic
    logged_ns: int
    data: bytes


def read_records(path: Path, warn: Callable[[str], None]) -> Iterator[BagRecord]:
    """Every complete message up to the end of the file, or to the first corruption."""
    try:
        yield from _records(path)
    except (*CORRUPTION_ERRORS, OSError, sqlite3.DatabaseError):
        warn(f"{path.name} is cut short or damaged: read up to there")


def _records(path: Path) -> Iterator[BagRecord]:
    readers = {MCAP: _mcap, ROS1: _ros1, SQLITE: _sqlite, ZSTD: _zstd}
    return readers[magic_of(path)](path)


def _zstd(path: Path) -> Iterator[BagRecord]:
    """A file that rosbag2 compressed whole. SQLite has to seek, so it is unpacked on disk."""
    with tempfile.TemporaryDirectory(prefix="qualia-") as folder:
        unpacked = Path(folder, path.stem)
        try:
            with zstandard.open(path) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)
        except OSError as error:
            raise QualiaError(f"cannot unpack {path} in {folder}: {error.strerror}") from error
        yield from _records(unpacked)


def _sqlite(path: Path) -> Iterator[BagRecord]:
    # Immutable works in a read-only folder, but would miss a crashed recorder's write-ahead log.
    journalled = Path(f"{path}-wal").exists()
    uri = f"{path.resolve().as_uri()}?{'mode=ro' if journalled else 'immutable=1'}"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # or SQLite refuses a truncated file
        listed = database.execute("SELECT id, name, type, serialization_format FROM topics")
        topics = {number: BagTopic(*map(str, fields)) for number, *fields in listed}
        rows: Iterator[tuple[int, int, bytes]]
        if is_truncated(path) and not journalled:
            rows = salvage(path)
        else:
            rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
        for number, logged_ns, data in rows:
            if not (isinstance(data, bytes) and isinstance(logged_ns, int)):
                raise ValueError("the row is corrupt")
            yield BagRecord(topics[number], logged_ns, _unpacked(data))


def _mcap(path: Path) -> Iterator[BagRecord]:
    types: dict[int, str] = {}
    topics: dict[int, BagTopic] = {}
    for record in streams.read_mcap(path):
        if isinstance(record, Message):
            yield BagRecord(topics[record.channel_id], record.log_time, _unpacked(record.data))
        elif isinstance(record, Schema):
            types[record.id] = record.name
        elif isinstance(record, Channel):
            message_type = types.get(record.schema_id, "")
            topics[record.id] = BagTopic(record.topic, message_type, record.message_encoding)


def _ros1(path: Path) -> Iterator[BagRecord]:
    topics: dict[bytes, BagTopic] = {}
    indexed = False
    for op, header, body in streams.read_ros1(path):
        if op == Ros1Op.MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield BagRecord(topics[header["conn"]], seconds * NS_PER_S + nanoseconds, body)
        elif op == Ros1Op.CONNECTION:
            message_type = streams.parse_ros1_header(body)["type"].decode()
            topics[header["conn"]] = BagTopic(header["topic"].decode(), message_type, "ros1")
        elif op == Ros1Op.BAG_HEADER and header.get("encryptor"):
            raise QualiaError(f"{path} is encrypted: run `rosbag decrypt` on it first")
        indexed |= op == Ros1Op.CHUNK_INFO
    if not indexed:
        raise EOFError


def _unpacked(message: bytes) -> bytes:
    """rosbag2 can compress each message. A plain one starts with CDR's header instead."""
    return DECOMPRESSORS["zstd"](message) if message.startswith(ZSTD) else message
