"""Reads MCAP and ROS 1 files from the front, to salvage those that are truncated or corrupt.

The libraries cannot split such a file into records, so that step is written here.
`mcap.StreamReader` drops a truncated chunk, which can hold a minute of scans, and loses its place
after one bad byte in an index. `rosbags.rosbag1.Reader` needs the index at the end of the file,
and sorts by time, which is wrong after a clock step.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from io import BytesIO
from pathlib import Path
from typing import IO

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, McapRecord, Message, Schema

from qualia_core.logs.formats import MCAP, ROS1
from qualia_core.logs.unpacking import Allowance, open_chunk, read_exactly

CORRUPTION_ERRORS = (
    *(EOFError, LookupError, RuntimeError, ValueError),
    *(McapError, struct.error, zstandard.ZstdError),
)
MAX_FIELDS = 32
"""Of a ROS 1 header, and of an MCAP channel's metadata."""
_MESSAGE_HEADER = struct.Struct("<HIQQ")

Ros1Record = tuple[int, dict[str, bytes], bytes]
"""Its op, header and body."""


def read_mcap(path: Path, allowance: Allowance) -> Iterator[McapRecord]:
    """The schemas, channels and messages up to the first corruption, where it raises."""
    with path.open("rb") as file:
        file.seek(len(MCAP))
        while True:
            opcode, size = _mcap_head(file.read(9))
            if opcode == Opcode.CHUNK:
                yield from _mcap_chunk(file, size, allowance)
            elif record := _mcap_record(file, opcode, size):
                yield record
            elif opcode == Opcode.FOOTER:
                return
            allowance.count_record()


def read_intact_chunks(path: Path, only_at: int = 0) -> Iterator[McapRecord]:
    """The records of every MCAP chunk that is complete and passes its CRC. Others are skipped.

    With `only_at`, just the chunk at that offset is read.
    """
    allowance = Allowance(path, unlimited=True)  # it is for our own recordings
    with path.open("rb") as file, suppress(*CORRUPTION_ERRORS):
        file.seek(only_at or len(MCAP))
        while not only_at or file.tell() == only_at:
            opcode, size = _mcap_head(file.read(9))
            if size > _bytes_left(file):
                return
            end = file.tell() + size
            if opcode == Opcode.CHUNK:
                with suppress(*CORRUPTION_ERRORS):
                    yield from _mcap_chunk(file, size, allowance)
            file.seek(end)


def _mcap_head(head: bytes) -> tuple[int, int]:
    opcode, size = struct.unpack("<BQ", head)
    if not opcode:
        raise EOFError  # zeros, where a power cut left blocks unwritten
    return opcode, size


def _mcap_record(stream: IO[bytes], opcode: int, size: int) -> McapRecord | None:
    if opcode == Opcode.MESSAGE:  # unpacked in one call: `Message.read` is slower
        head = stream.read(_MESSAGE_HEADER.size)
        channel_id, sequence, log_time, publish_time = _MESSAGE_HEADER.unpack(head)
        data = read_exactly(stream, size - len(head))
        return Message(channel_id, log_time, data, publish_time, sequence)
    body = read_exactly(stream, size)
    if opcode == Opcode.SCHEMA:
        schema: Schema = Schema.read(ReadDataStream(BytesIO(body)))
        return schema
    if opcode == Opcode.CHANNEL:
        return _mcap_channel(ReadDataStream(BytesIO(body)))
    return None


def _mcap_channel(body: ReadDataStream) -> Channel:
    """`Channel.read` would parse any number of fields."""
    number, schema_id = body.read2(), body.read2()
    topic, encoding = body.read_prefixed_string(), body.read_prefixed_string()
    metadata, end = {}, body.read4() + body.count
    for _ in range(MAX_FIELDS):
        if body.count < end:
            key = body.read_prefixed_string()
            metadata[key] = body.read_prefixed_string()
    return Channel(number, topic, encoding, metadata, schema_id)


def _mcap_chunk(file: IO[bytes], size: int, allowance: Allowance) -> Iterator[McapRecord]:
    """`Chunk.read` would trust a second length."""
    is_whole, end = size <= _bytes_left(file), file.tell() + min(size, _bytes_left(file))
    crc, name_size = struct.unpack("<24xII", file.read(32))
    compression = read_exactly(file, name_size + 8)[:-8].decode()
    with open_chunk(file, end - file.tell(), compression, allowance, crc * is_whole) as chunk:
        while head := chunk.read(9):
            if record := _mcap_record(chunk, *_mcap_head(head)):
                yield record
            allowance.count_record()
    file.seek(end)


def _bytes_left(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


class Ros1Op(IntEnum):
    MESSAGE = 2
    BAG_HEADER = 3
    CHUNK = 5
    CHUNK_INFO = 6
    CONNECTION = 7


def read_ros1(path: Path, allowance: Allowance) -> Iterator[Ros1Record]:
    """Each record but the chunks themselves, up to the first corruption, where it raises."""
    with path.open("rb") as file:
        file.seek(len(ROS1))
        for op, header, size in _ros1_heads(file, allowance):
            if op != Ros1Op.CHUNK:
                yield op, header, read_exactly(file, size)
                continue
            with open_chunk(file, size, header["compression"].decode(), allowance) as chunk:
                for inner_op, inner_header, inner_size in _ros1_heads(chunk, allowance):
                    yield inner_op, inner_header, read_exactly(chunk, inner_size)
            if size > _bytes_left(file):
                raise EOFError
            file.seek(size, os.SEEK_CUR)


def _ros1_heads(
    stream: IO[bytes], allowance: Allowance
) -> Iterator[tuple[int, dict[str, bytes], int]]:
    """Each record's op and header, and the size of its body, which the caller must pass."""
    while head := stream.read(4):
        allowance.count_record()
        header = parse_ros1_header(read_exactly(stream, *struct.unpack("<I", head)))
        (op,), (size,) = header["op"], struct.unpack("<I", stream.read(4))
        yield op, header, size


def parse_ros1_header(data: bytes) -> dict[str, bytes]:
    """A header is a list of `name=value` fields, each after its length."""
    fields: dict[str, bytes] = {}
    end = 0
    for _ in range(MAX_FIELDS):
        if end == len(data):
            return fields
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        if end > len(data):
            raise EOFError
        name, value = data[start:end].split(b"=", 1)
        fields[name.decode()] = value
    raise ValueError("the header has too many fields")
