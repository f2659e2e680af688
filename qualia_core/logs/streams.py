"""Reads MCAP and ROS 1 files from the front, to salvage those that are truncated or corrupt.

The libraries cannot split such a file into records, so that step is written here.
`mcap.StreamReader` drops a truncated chunk, which can hold a minute of scans, and loses its place
after one bad byte in an index. `rosbags.rosbag1.Reader` needs the index at the end of the file,
and sorts by time, which is wrong after a clock step.
"""

import bz2
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from enum import IntEnum
from io import BytesIO
from pathlib import Path
from typing import IO

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, McapRecord, Message, Schema

from qualia_core.logs.formats import MCAP, ROS1

MAX_RECORD_BYTES = 1 << 30
CORRUPTION_ERRORS = (
    *(EOFError, KeyError, RuntimeError, ValueError),
    *(McapError, struct.error, zstandard.ZstdError),
)
# Streaming decompressors, which return as much of a truncated chunk as there is.
DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    "none": bytes,
    "bz2": lambda data: bz2.BZ2Decompressor().decompress(data),
    "lz4": lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data),
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


def read_mcap(path: Path) -> Iterator[McapRecord]:
    """The schemas, channels and messages up to the first corruption, where it raises."""
    with path.open("rb") as file:
        file.seek(len(MCAP))
        if not (yield from _parse_mcap(file)):
            raise EOFError


def read_intact_chunks(path: Path) -> Iterator[McapRecord]:
    """The records of every MCAP chunk that is complete and passes its CRC. Others are skipped."""
    with path.open("rb") as file, suppress(*CORRUPTION_ERRORS):
        file.seek(len(MCAP))
        for opcode, body, truncated in _split_mcap(file):
            if opcode == Opcode.CHUNK and not truncated:
                with suppress(*CORRUPTION_ERRORS):
                    yield from _parse_chunk(body, check_crc=True)


def _split_mcap(stream: IO[bytes]) -> Iterator[tuple[int, bytes, bool]]:
    """Each record's opcode and body, and whether it is truncated, as only a last chunk can be."""
    while head := stream.read(9):
        opcode, size = struct.unpack("<BQ", head)
        if not opcode:
            raise EOFError  # zeros, where a power cut left blocks unwritten
        body = _read(stream, size)
        if len(body) < size:
            if opcode == Opcode.CHUNK:
                yield opcode, body, True
            raise EOFError
        yield opcode, body, False


def _parse_mcap(stream: IO[bytes]) -> Generator[McapRecord, None, bool]:
    """Returns whether it reached the footer."""
    for opcode, body, truncated in _split_mcap(stream):
        if opcode == Opcode.MESSAGE:  # unpacked in one call: `Message.read` is slower
            channel_id, sequence, log_time, publish_time = struct.unpack_from("<HIQQ", body)
            yield Message(channel_id, log_time, body[22:], publish_time, sequence)
        elif opcode == Opcode.CHUNK:
            yield from _parse_chunk(body, check_crc=not truncated)
        elif opcode == Opcode.SCHEMA:
            yield Schema.read(ReadDataStream(BytesIO(body)))
        elif opcode == Opcode.CHANNEL:
            yield Channel.read(ReadDataStream(BytesIO(body)))
        elif opcode == Opcode.FOOTER:
            return True
    return False


def _parse_chunk(body: bytes, *, check_crc: bool) -> Iterator[McapRecord]:
    crc, name_size = struct.unpack_from("<II", body, 24)  # `Chunk.read` trusts a second length
    data = DECOMPRESSORS[body[32 : 32 + name_size].decode()](body[40 + name_size :])
    if check_crc and crc not in (0, zlib.crc32(data)):
        raise ValueError("the chunk is corrupt")
    return _parse_mcap(BytesIO(data))


class Ros1Op(IntEnum):
    MESSAGE = 2
    BAG_HEADER = 3
    CHUNK = 5
    CHUNK_INFO = 6
    CONNECTION = 7


def read_ros1(path: Path) -> Iterator[tuple[int, dict[str, bytes], bytes]]:
    """Each record's op, header and body, up to the first corruption, where it raises."""
    with path.open("rb") as file:
        file.seek(len(ROS1))
        yield from _parse_ros1(file)


def _parse_ros1(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, bytes], bytes]]:
    while head := stream.read(4):
        header = parse_ros1_header(_read(stream, *struct.unpack("<I", head)))
        (op,), (size,) = header["op"], struct.unpack("<I", stream.read(4))
        body = _read(stream, size)
        if op == Ros1Op.CHUNK:
            yield from _parse_ros1(BytesIO(DECOMPRESSORS[header["compression"].decode()](body)))
        if len(body) < size:
            raise EOFError
        yield op, header, body


def parse_ros1_header(data: bytes) -> dict[str, bytes]:
    """A header is a list of `name=value` fields, each after its length."""
    fields, end = {}, 0
    while end < len(data):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        if end > len(data):
            raise EOFError
        name, value = data[start:end].split(b"=", 1)
        fields[name.decode()] = value
    return fields


def _read(stream: IO[bytes], size: int) -> bytes:
    if size > MAX_RECORD_BYTES:
        raise ValueError("the record's size is corrupt")
    return stream.read(size)
