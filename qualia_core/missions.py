"""What a mission is: the operator's order, and the broker's record of it."""

from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from qualia_core.geometry.polygons import Region
from qualia_core.state.site import HOME, Coordinate, MapPose, Name, Outline, Site, Strict

Kind = Literal["explore", "goto", "patrol", "return_home"]
Open = Literal["queued", "running", "paused"]
Ended = Literal["completed", "failed", "cancelled", "interrupted"]
MAX_WAYPOINTS = 200

_FIELDS_OF = {
    "explore": {"area"},
    "goto": {"place", "x", "y", "yaw"},
    "patrol": {"waypoints", "laps", "on_blocked"},
    "return_home": set(),
}


class _Spot(Strict):
    place: Name | None = None
    x: Coordinate | None = None
    y: Coordinate | None = None
    yaw: Coordinate | None = None


class Waypoint(_Spot):
    @model_validator(mode="after")
    def _one_or_the_other(self) -> "Waypoint":
        if (self.x is None, self.y is None) != (self.place is not None,) * 2:
            raise ValueError("give either a place, or x and y")
        return self

    def __str__(self) -> str:
        return self.place or f"({self.x:.2f}, {self.y:.2f})"

    def on(self, site: Site) -> MapPose | None:
        """Where it is now. None for a place that the site does not have."""
        if self.x is not None and self.y is not None:
            return MapPose(x=self.x, y=self.y, yaw=self.yaw)
        mark = site.places.get(self.place or "")
        return mark.model_copy(update={"yaw": self.yaw}) if mark and self.yaw is not None else mark


def _spelled_out(waypoint: object) -> object:
    if isinstance(waypoint, list) and len(waypoint) in (2, 3):
        return dict(zip(("x", "y", "yaw"), waypoint, strict=False))
    return {"place": waypoint} if isinstance(waypoint, str) else waypoint


class MissionRequest(_Spot):
    """The body of `POST /missions`."""

    kind: Kind
    waypoints: list[Annotated[Waypoint, BeforeValidator(_spelled_out)]] = Field(
        default=[], max_length=MAX_WAYPOINTS
    )
    laps: int = Field(default=1, ge=1, le=1_000_000, strict=True)
    on_blocked: Literal["skip", "wait", "fail"] = "skip"
    area: Outline | None = None
    timeout_s: float | None = Field(default=None, gt=0, strict=True)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "MissionRequest":
        given = self.model_dump(exclude_defaults=True).keys() - {"kind", "timeout_s"}
        if strays := given - _FIELDS_OF[self.kind]:
            raise ValueError(f"{self.kind} takes no {', '.join(sorted(strays))}")
        if self.kind == "patrol" and not self.waypoints:
            raise ValueError("a patrol needs waypoints")
        if self.kind == "goto" and (self.x is None, self.y is None) != (bool(self.place),) * 2:
            raise ValueError("a goto needs either a place, or x and y")
        return self

    @property
    def route(self) -> list[Waypoint]:
        """The waypoints of one lap."""
        if self.kind == "goto":
            return [Waypoint(place=self.place, x=self.x, y=self.y, yaw=self.yaw)]
        return [Waypoint(place=HOME)] if self.kind == "return_home" else self.waypoints

    @property
    def region(self) -> Region | None:
        return Region([np.array(self.area)]) if self.area else None


class MissionProgress(Strict):
    """How far `explore` has got. A mission goes on from its last report after any restart."""

    progress: float = 0.0
    leg: int = 0
    skipped: int = 0
    outcome: Literal["", "completed", "failed"] = ""
    reason: str = ""


class Mission(BaseModel):
    id: str
    kind: Kind
    status: Literal[Open, Ended]
    reason: str = ""
    stopping: bool = False
    """It will end once the robot is at rest."""
    progress: float = 0.0
    elapsed_s: float = 0.0
    leg: int = 0
    skipped: int = 0
    order: MissionRequest

    @property
    def is_open(self) -> bool:
        return self.status in get_args(Open)

    @property
    def is_driving(self) -> bool:
        return self.status == "running" and not self.stopping

    def __str__(self) -> str:
        return f"{self.id} {self.status}" + (f": {self.reason}" if self.reason else "")
