"""Settings of the simulated lidar. Only the simulator reads them: the stack learns from scans."""

from typing import Literal

from pydantic import Field, model_validator

from qualia_core.strict_model import Strict


class SimLidar(Strict):
    range_min_m: float = Field(default=0.05, ge=0, le=2, description="The shortest range.")
    range_max_m: float = Field(default=12.0, gt=0, le=100, description="The longest range.")
    rate_hz: float = Field(default=10.0, ge=2, le=40, description="Scans a second.")
    view_deg: float = Field(default=360.0, ge=10, le=360, description="The field of view.")
    beams: int = Field(default=360, ge=10, le=10_000, description="Beams in a scan.")
    noise_m: float = Field(
        default=0.01, ge=0, le=0.2, description="The standard deviation of a range."
    )
    x_m: float = Field(
        default=0.05, ge=-2, le=2, description="The mount, ahead of the base's origin."
    )
    y_m: float = Field(
        default=0.0, ge=-2, le=2, description="The mount, to the left of the base's origin."
    )
    yaw_deg: float = Field(
        default=0.0,
        ge=-360,
        le=360,
        description="With `x_m` and `y_m`, the mount on the base. The view is centred "
        "on this bearing.",
    )
    miss: Literal["inf", "nan", "zero", "past_max", "under_max"] = Field(
        default="inf", description="What a beam with no return reads, whatever the cause."
    )
    sweep: Literal["instant", "forward", "reversed"] = Field(
        default="instant",
        description="The order in which the beams are measured, relative to their order "
        "in the message.",
    )
    stamp: Literal["start", "end"] = Field(
        default="start", description="Which end of the sweep a scan's stamp is."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> "SimLidar":
        if self.range_min_m >= self.range_max_m:
            raise ValueError("range_min_m must be less than range_max_m")
        return self
