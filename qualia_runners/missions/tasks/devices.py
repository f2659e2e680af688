"""What tasks need of the robot. The broker gives them ROS, and a bench its simulator."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from qualia_core.geometry.pose import Pose2


class Moment(NamedTuple):
    elapsed_s: float
    """On the robot's clock, since the last tick."""
    stamp_ns: int
    """ROS time, as a camera stamps its frames."""
    unix_ns: int
    """The date, for results."""
    pose: Pose2 | None
    at_rest: bool
    """By odometry that is fresh. It is read only while a mission is holding."""


@dataclass(frozen=True)
class Frame:
    """A `sensor_msgs/Image` or, with no `encoding`, a `CompressedImage`."""

    stamp_ns: int
    frame_id: str
    data: bytes
    encoding: str | None = None
    width: int = 0
    height: int = 0
    step: int = 0
    is_bigendian: bool = False


@dataclass(frozen=True)
class Picture:
    stamp_ns: int
    frame_id: str
    format: str
    """jpeg or png."""
    data: bytes
    sha256: str


class Answer(NamedTuple):
    success: bool
    message: str


class Camera(Protocol):
    """A subscription, which lasts until it is closed."""

    def take(self) -> Frame | None:
        """The newest frame that has come since the last call."""

    def problem(self) -> str:
        """Why there may be no frame."""

    def close(self) -> None: ...


class Call(Protocol):
    """One call of a Trigger service."""

    def problem(self) -> str:
        """Why it cannot be sent yet. Raises `RefusedError` if it must never be."""

    def is_matching(self) -> bool:
        """Whether the server may not have discovered this client yet. DDS would drop its answer."""

    def send(self) -> None: ...
    def answer(self) -> Answer | None: ...
    def close(self) -> None: ...


class Devices(Protocol):
    def camera(self, topic: str) -> Camera: ...
    def call(self, service: str) -> Call: ...

    def check_service(self, service: str) -> None:
        """Raises `RefusedError` if no mission may call it."""

    def save(self, picture: Picture) -> None:
        """Send it to the evidence. A repeat is harmless."""

    def is_saved(self, picture: Picture) -> bool: ...
