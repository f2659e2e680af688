"""An append-only file that buffers in memory while the disk is full."""

from contextlib import suppress
from io import FileIO


class BufferedFile:
    def __init__(self, file: FileIO) -> None:
        self._file = file
        self._unsaved = bytearray()

    def add(self, data: bytes) -> None:
        """Append data. What cannot be written now is retried at the next call."""
        self._unsaved += data
        with suppress(OSError):
            del self._unsaved[: self._file.write(self._unsaved)]

    def close(self) -> None:
        self.add(b"")
        self._file.close()
