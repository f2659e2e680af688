"""A lock-free ring buffer of fixed-size records in shared memory: one writer, many readers."""

import struct
import zlib

_COUNT = struct.Struct("<Q")
_HEADER = struct.Struct("<QI")  # the record's number, and a CRC-32 of the number and the payload
_MAX_ATTEMPTS = 64


class Ring:
    """Records are numbered from 1, and the ring's head holds the number of the newest.

    Python has no memory fences and aarch64 reorders stores, so the head may become visible before
    its record. A reader accepts only a copy whose number and checksum match. A writer never
    overwrites the newest record, so a crash during a write corrupts nothing.
    """

    def __init__(self, memory: memoryview, payload_size: int) -> None:
        self._memory = memory
        self._record_size = _HEADER.size + payload_size
        self._capacity = (len(memory) - _COUNT.size) // self._record_size
        self._last_read: tuple[int, bytes | None] = 0, None

    @staticmethod
    def size(payload_size: int, capacity: int) -> int:
        return _COUNT.size + capacity * (_HEADER.size + payload_size)

    def append(self, payload: bytes) -> None:
        number = self._head() + 1
        header = _HEADER.pack(number, _checksum(number, payload))
        self._memory[self._slice(number)] = header + payload
        self._memory[: _COUNT.size] = _COUNT.pack(number)  # `pack_into` would zero it first

    def newest(self) -> bytes | None:
        """The newest finished record's payload, or None if there is none."""
        for _ in range(_MAX_ATTEMPTS):
            if (head := self._head()) == (last_read := self._last_read)[0]:
                return last_read[1]
            if not head:
                break
            if payload := self._read(head):
                self._last_read = head, payload
            if payload := payload or self._read(head - 1):
                return payload
        return None

    def _head(self) -> int:
        return int(_COUNT.unpack_from(self._memory)[0])

    def _read(self, number: int) -> bytes | None:
        record = bytes(self._memory[self._slice(number)])
        payload = record[_HEADER.size :]
        is_valid = _HEADER.unpack_from(record) == (number, _checksum(number, payload))
        return payload if is_valid else None

    def _slice(self, number: int) -> slice:
        start = _COUNT.size + number % self._capacity * self._record_size
        return slice(start, start + self._record_size)


def _checksum(number: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(_COUNT.pack(number)))
