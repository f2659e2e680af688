"""Keeps open a store that is polled.

Opening one costs more than a query. As root it also writes: SQLite sets the owner of its side
files each time, so the file system's journal never comes to rest.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar


class Closable(Protocol):
    def close(self) -> None: ...


Store = TypeVar("Store", bound=Closable)


class KeptOpen(Generic[Store]):
    """It is opened again after an error, and when its file was replaced, as a corrupt one is."""

    def __init__(self, path: Path, open_store: Callable[[], Store]) -> None:
        self._path, self._open = path, open_store
        self._store: Store | None = None
        self._inode: int | None = None
        self._lock = threading.RLock()

    @contextmanager
    def use(self) -> Iterator[Store]:
        """For one thread at a time."""
        with self._lock:
            if (inode := self._path.stat().st_ino if self._path.exists() else None) != self._inode:
                self.close()
            if self._store is None:
                self._store, self._inode = self._open(), inode
            try:
                yield self._store
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        with self._lock:
            store, self._store = self._store, None
            if store is not None:
                store.close()
