"""The exceptions that reach a user as a line of text, not as a traceback."""

from enum import Enum, auto
from pathlib import Path


class QualiaError(Exception):
    """An error that the user can fix. The message names the cause and, if it can, the fix."""


class HomeInUseError(QualiaError):
    """Another stack holds the home."""


class CorruptFileError(QualiaError):
    """One of Qualia's own stores cannot be read. The node then renames the file."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is damaged ({why})")
        self.path = path


class ErrorCode(Enum):
    """Why a request was refused. HTTP and the ROS services each map these to their own numbers."""

    INVALID = auto()
    NOT_FOUND = auto()
    CONFLICT = auto()
    TOO_LARGE = auto()
    TOO_MANY = auto()
    EXPIRED = auto()
    UNAVAILABLE = auto()


class RefusedError(QualiaError):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
