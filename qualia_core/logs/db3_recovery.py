"""Salvages the messages of a cut .db3 from its pages, as SQLite's file format lays them out.

SQLite itself cannot: it pads a cut page with zeros, and the tree that leads to the early rows
often lies beyond the cut. A recorder only appends, so its leaves are in order in the file.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

TABLE_LEAF = 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}


def is_cut(path: Path) -> bool:
    with path.open("rb") as file:
        page_bytes, pages = _extent(file)
    return path.stat().st_size < page_bytes * pages


def salvage(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Each whole row of `messages`, as its topic id, timestamp and data. Ends in EOFError."""
    with path.open("rb") as file:
        page_bytes, pages = _extent(file)
        for number in range(2, pages + 1):
            page = _page(file, number, page_bytes)
            if page[0] == TABLE_LEAF:
                (cells,) = struct.unpack_from(">H", page, 3)
                for start in struct.unpack_from(f">{cells}H", page, 8):
                    if row := _message(_payload(file, page, start)):
                        yield row


def _extent(file: IO[bytes]) -> tuple[int, int]:
    page_bytes, pages = struct.unpack(">16xH10xI", file.read(32))
    return 65536 if page_bytes == 1 else page_bytes, pages


def _page(file: IO[bytes], number: int, page_bytes: int) -> bytes:
    file.seek((number - 1) * page_bytes)
    if len(page := file.read(page_bytes)) < page_bytes:
        raise EOFError
    return page


def _payload(file: IO[bytes], page: bytes, start: int) -> bytes:
    size, start = _varint(page, start)
    _, start = _varint(page, start)  # the row's id
    most, least = len(page) - 35, (len(page) - 12) * 32 // 255 - 23
    if size <= most:
        return page[start : start + size]
    kept = least + (size - least) % (len(page) - 4)
    end = start + (kept if kept <= most else least)
    payload, link = bytearray(page[start:end]), page[end : end + 4]
    visited = {0}  # which marks the chain's end
    while len(payload) < size:
        if (number := int.from_bytes(link, "big")) in visited:
            raise ValueError("the chain of overflow pages is broken")
        visited.add(number)
        overflow = _page(file, number, len(page))
        link = overflow[:4]
        payload += overflow[4:]
    return bytes(payload[:size])


def _message(payload: bytes) -> tuple[int, int, bytes] | None:
    """No other table of a bag has rows of two integers and a blob."""
    start, at = _varint(payload, 0)
    kinds = []
    while at < start:
        kind, at = _varint(payload, at)
        kinds.append(kind)
    if len(kinds) != 4 or not {*kinds[1:3]} <= _INTEGER_BYTES.keys() or kinds[3] % 2:
        return None
    integers = []
    for kind in kinds[1:3]:
        end = start + _INTEGER_BYTES[kind]
        integers.append(1 if kind == 9 else int.from_bytes(payload[start:end], "big"))
        start = end
    return integers[0], integers[1], payload[start:]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end, byte in enumerate(data[at : at + 8], start=at + 1):
        value = value << 7 | byte & 127
        if byte < 128:
            return value, end
    raise ValueError("the number is too long")
