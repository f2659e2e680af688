"""What a map holds besides its cells: home, named places, docks, and keep-out and slow zones."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar, get_args

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import MAX_COORDINATE_M, Floats, Pose2, wrap
from qualia_core.storage.files import read_model
from qualia_core.strict_model import Strict

SITE_FILE = "site.json"
HOME = "home"
MAX_NAMES = 500
MAX_CORNERS = 10_000
MAX_OUTLINE_M = 5_000
MAX_DOCKS = 50
MAX_DOCK_POINTS = 1_000
MAX_DOCK_REACH_M = 10
MIN_SPEED_MPS, MAX_SPEED_MPS = 0.05, 10  # many bases do not move for a slower command

SiteKind = Literal["places", "zones", "slow_zones", "docks"]
KINDS: tuple[SiteKind, ...] = get_args(SiteKind)
Version = Annotated[Literal[1, 2], AfterValidator(lambda _: 2)]
"""Version 1 had no docks or slow zones, and so reads as version 2."""


def noun_of(kind: str) -> str:
    return kind[:-1].replace("_", " ")


def _valid_name(name: str) -> str:
    name = name.strip()
    if not name.strip(".") or name.startswith("-") or "/" in name or not name.isprintable():
        raise ValueError("a name must be printable, with no slash, and no dash in front")
    return name


Name = Annotated[str, Field(max_length=64), AfterValidator(_valid_name)]
Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE_M, le=MAX_COORDINATE_M, strict=True)]
SpeedLimit = Annotated[float, Field(ge=MIN_SPEED_MPS, le=MAX_SPEED_MPS, strict=True)]
Offset = Annotated[float, Field(ge=-MAX_DOCK_REACH_M, le=MAX_DOCK_REACH_M)]


def _valid_outline(corners: list[tuple[float, float]]) -> list[tuple[float, float]]:
    points = np.array(corners)
    if np.linalg.matrix_rank(points - points[0], tol=1e-6) < 2:
        raise ValueError("the corners lie in one line")
    if _length_m(points) > MAX_OUTLINE_M:
        raise ValueError(f"the outline is over {MAX_OUTLINE_M:,} m long")
    return corners


def _length_m(ring: Floats) -> float:
    return float(np.hypot(*(ring - np.roll(ring, 1, axis=0)).T).sum())


Outline = Annotated[
    list[tuple[Coordinate, Coordinate]], Field(min_length=3), AfterValidator(_valid_outline)
]


class MapPose(Strict):
    """A pose in the map. It is anchored to the nearest keyframe, and moves with it."""

    x: Coordinate
    y: Coordinate
    yaw: float | None = None
    tie: tuple[int, float, float, float] | None = None
    """The anchor: the keyframe's number, and its pose when `x`, `y` and `yaw` were last set."""

    def errors(self, pose: Pose2) -> tuple[float, float]:
        """A pose's distance from this one, and its angle from this one's heading, if it has one."""
        off_rad = 0.0 if self.yaw is None else abs(wrap(self.yaw - pose.yaw))
        return math.hypot(self.x - pose.x, self.y - pose.y), off_rad

    def follow(self, keyframe_poses: Floats) -> "MapPose":
        if self.tie is None or self.tie[0] >= len(keyframe_poses):
            nearest = int(np.hypot(*(keyframe_poses[:, :2] - (self.x, self.y)).T).argmin())
            return self.model_copy(update={"tie": (nearest, *keyframe_poses[nearest].tolist())})
        number, was = self.tie[0], Pose2(*self.tie[1:])
        now = Pose2(*keyframe_poses[number].tolist())
        x, y, yaw = now @ was.inverse() @ Pose2(self.x, self.y, self.yaw or 0.0)
        if abs(x - self.x) + abs(y - self.y) + abs(now.yaw - was.yaw) < 0.005:
            return self
        return MapPose(x=x, y=y, yaw=None if self.yaw is None else yaw, tie=(number, *now))


class Zone(Strict):
    rings: list[Annotated[list[MapPose], Field(min_length=3)]] = Field(min_length=1)

    @property
    def region(self) -> Region:
        return Region([np.array([(pose.x, pose.y) for pose in ring]) for ring in self.rings])


_Zone = TypeVar("_Zone", bound=Zone)


class SlowZone(Zone):
    max_speed_mps: SpeedLimit


class Dock(Strict):
    pose: MapPose
    """The base's pose while it is on the dock."""
    backwards: bool = False
    """Whether the robot reverses onto it."""
    shape: list[tuple[Offset, Offset]] = Field(default=[], max_length=MAX_DOCK_POINTS)
    """Points of the dock, in the docked base's frame. One that a command reaches has none."""
    backdrop: list[tuple[Offset, Offset]] = Field(default=[], max_length=MAX_DOCK_POINTS)
    """Points of what stood round it. They help to find it, but it may be moved against them."""

    @model_validator(mode="after")
    def _has_heading(self) -> "Dock":
        if self.pose.yaw is None:
            raise ValueError("a dock's pose needs a yaw")
        return self

    @property
    def base_pose(self) -> Pose2:
        return Pose2(self.pose.x, self.pose.y, self.pose.yaw or 0.0)


class Site(Strict):
    """Home is the place called `home`. `zones` are the keep-out zones."""

    version: Version = 2
    places: dict[Name, MapPose] = Field(default={}, max_length=MAX_NAMES)
    zones: dict[Name, Zone] = Field(default={}, max_length=MAX_NAMES)
    slow_zones: dict[Name, SlowZone] = Field(default={}, max_length=MAX_NAMES)
    docks: dict[Name, Dock] = Field(default={}, max_length=MAX_DOCKS)

    @model_validator(mode="after")
    def _bounded(self) -> "Site":
        for noun, zones in ("zones", self.zones.values()), ("slow zones", self.slow_zones.values()):
            rings = [ring for zone in zones for ring in zone.region.rings]
            if sum(map(len, rings)) > MAX_CORNERS:
                raise ValueError(f"the {noun} may have {MAX_CORNERS:,} corners in all")
            if sum(map(_length_m, rings)) > MAX_OUTLINE_M:
                raise ValueError(f"the {noun} may have {MAX_OUTLINE_M:,} m of outline in all")
        return self

    @classmethod
    def load(cls, path: Path) -> "Site":
        return read_model(path, cls) if path.exists() else cls()

    @property
    def home(self) -> MapPose | None:
        return self.places.get(HOME)

    def zone_at(self, x: float, y: float) -> str | None:
        return next((name for name, zone in self.zones.items() if zone.region.contains(x, y)), None)

    def follow(self, keyframe_poses: Floats) -> "Site":
        """The site, moved with its keyframes to these poses."""
        return self._with(lambda pose: pose.follow(keyframe_poses)) if len(keyframe_poses) else self

    def unanchored(self) -> "Site":
        """The same poses without their anchors: for use with another pose graph."""
        return self._with(lambda pose: pose.model_copy(update={"tie": None}))

    def _with(self, change: Callable[[MapPose], MapPose]) -> "Site":
        def moved(zone: _Zone) -> _Zone:
            rings = [list(map(change, ring)) for ring in zone.rings]
            return zone.model_copy(update={"rings": rings})

        return self.model_copy(
            update={
                "places": {name: change(pose) for name, pose in self.places.items()},
                "zones": {name: moved(zone) for name, zone in self.zones.items()},
                "slow_zones": {name: moved(zone) for name, zone in self.slow_zones.items()},
                "docks": {
                    name: dock.model_copy(update={"pose": change(dock.pose)})
                    for name, dock in self.docks.items()
                },
            }
        )
