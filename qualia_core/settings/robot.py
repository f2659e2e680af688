"""Settings for the robot's footprint and motion limits, and the simulator's disturbances."""

import cmath
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from qualia_core.errors import QualiaError
from qualia_core.storage.yaml_files import parse_yaml
from qualia_core.strict_model import Strict


class Robot(Strict):
    radius_m: float = Field(default=0.2, gt=0, le=2, description="The radius of a round robot.")
    footprint: tuple[float, ...] = Field(
        default=(),
        description="A polygon x1, y1, x2, y2, … in the base's frame. It replaces the radius.",
    )
    max_speed_mps: float = Field(default=0.5, gt=0, le=3, description="The top speed.")
    max_turn_radps: float = Field(default=1.5, gt=0, le=6, description="The top turn rate.")
    max_accel_mps2: float = Field(
        default=1.0,
        gt=0,
        le=10,
        description="The guard also assumes that the base can brake this hard.",
    )
    max_turn_accel_radps2: float = Field(
        default=4.0, gt=0, le=30, description="How fast the turn rate may change."
    )
    latency_s: float = Field(
        default=0.15,
        ge=0,
        le=1,
        description="From a command until odometry shows it. Only controllers use it: "
        "the guard assumes more.",
    )
    hazard_timeout_s: float = Field(
        default=0.0,
        ge=0,
        le=60,
        description="If set, a real robot's missions halt while `hazard` is silent this long.",
    )

    @property
    def size_given(self) -> bool:
        """Whether `load_settings` found a radius or a footprint. A stored run always has one."""
        return bool(self.footprint) or "radius_m" in self.model_fields_set

    @field_validator("footprint", mode="before")
    @classmethod
    def _flatten_footprint(cls, given: object) -> object:
        """Nav2's form is `[[x1, y1], [x2, y2], …]`, in a string, since ROS has no nested lists."""
        if isinstance(given, str):
            try:
                given = parse_yaml(given) if given.strip() else ()
            except QualiaError:
                raise ValueError("give [[x1, y1], [x2, y2], …], or one flat list") from None
        if not (isinstance(given, list) and any(isinstance(each, list) for each in given)):
            return given
        if not all(isinstance(each, list) and len(each) == 2 for each in given):
            raise ValueError("each corner must be a pair, [x, y]")
        return [number for corner in given for number in corner]

    @field_validator("footprint")
    @classmethod
    def _check_footprint(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if not numbers:
            return numbers
        if len(numbers) % 2 or not 6 <= len(numbers) <= 128:
            raise ValueError("give x1, y1, x2, y2, … for 3 to 64 corners")
        corners = list(map(complex, numbers[::2], numbers[1::2]))
        if max(map(abs, corners)) > 2:
            raise ValueError("corners are in metres, at most 2 from the base's origin")
        # The winding number. shapely's even-odd test would refuse an outline that goes round twice.
        edges = zip(corners, corners[1:] + corners[:1], strict=True)
        if 0 in corners or abs(sum(cmath.phase(b / a) for a, b in edges)) < cmath.pi:
            raise ValueError("the corners must go round the base's origin, in order")
        return numbers


class Disturbances(Strict):
    """The faults and obstacles that the simulator adds."""

    people: bool = Field(default=False, description="People walk about at random.")
    people_unyielding: float = Field(
        default=0.3,
        ge=0,
        le=1,
        description="The fraction of those who never give way to the robot.",
    )
    people_tracks: Path | None = Field(
        default=None,
        description="A CSV file of `t_s,id,x_m,y_m`, in the plan's frame. These people "
        "walk instead.",
    )
    people_shape: Literal["legs", "disc"] = Field(
        default="legs", description="What the lidar sees of a person."
    )
    closing_doors: bool = Field(
        default=False,
        description="Some doors shut as the robot comes up to them, and open again 20 s later.",
    )
    camera: bool = Field(
        default=False, description="A small camera publishes on `missions.image_topic`."
    )
    skid: bool = Field(
        default=False,
        description="The base turns less than its odometry reports, and its wheels sometimes slip.",
    )
    dead_band: bool = Field(
        default=False, description="Commands under 0.05 m/s or 0.2 rad/s move nothing."
    )
    latency: bool = Field(default=False, description="Commands take 0.2 s to reach the wheels.")
    blind_rear: bool = Field(default=False, description="The lidar's rear 90° reads NaN.")
    holds_command: bool = Field(
        default=False, description="The base keeps its last command for 3 s, not 0.5 s."
    )
    command_delay_s: float = Field(
        default=0.0,
        ge=0,
        le=2,
        description="How long commands take to reach the wheels. `latency` adds to it.",
    )
    response_lag_s: float = Field(
        default=0.0,
        ge=0,
        le=2,
        description="The time constant with which the wheels approach a commanded speed.",
    )
    turn_fraction: float = Field(
        default=1.0,
        gt=0,
        le=2,
        description="The fraction of its wheels' turn that the base makes. Odometry "
        "reports the wheels'.",
    )
    dark_surfaces: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The fraction of the walls that return a beam only from within 1 m.",
    )
    vanishing_surfaces: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The fraction of the walls that stop returning within 0.7 m.",
    )
    dropouts: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The fraction of the beams that get no return, at random.",
    )
    speckle: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The fraction of the beams that return from empty space, at random.",
    )
    lag_s: float = Field(
        default=0.0, ge=0, le=10, description="How late scans and odometry arrive."
    )
    lag_growth: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="How many seconds the lag gains each second, until it is 10 s.",
    )

    @classmethod
    def everything(cls) -> "Disturbances":
        switches = [name for name, field in cls.model_fields.items() if field.annotation is bool]
        return cls.model_validate({name: True for name in switches if name != "camera"})
