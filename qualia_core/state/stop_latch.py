"""The stop and the disarm, at the start of a run's shared memory. They need no disk and no lock.

A latch is two words: when it was last set, and which setting was last released. Setting and
releasing write different words, so arming can never undo a stop that came after its read.
"""

import ctypes
import time

REASON_BYTES = 464


class Latch(ctypes.Structure):
    _fields_ = (("set_ns", ctypes.c_int64), ("released_ns", ctypes.c_int64))
    set_ns: int
    """On the steady clock. 0 until it is first set."""
    released_ns: int

    @property
    def is_set(self) -> bool:
        return self.set_ns != self.released_ns

    def set(self) -> None:
        self.set_ns = max(time.monotonic_ns(), self.set_ns + 1)


class Latches(ctypes.Structure):
    _fields_ = (
        ("stop", Latch),
        ("disarm", Latch),
        ("stopped_unix_ns", ctypes.c_int64),
        ("reason", ctypes.c_char * REASON_BYTES),
    )
    stop: Latch
    disarm: Latch
    stopped_unix_ns: int
    reason: bytes


LATCHES_SIZE = ctypes.sizeof(Latches)
