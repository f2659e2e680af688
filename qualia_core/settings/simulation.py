"""Settings of the simulated lidar. Only the simulator reads them: the stack learns from scans."""

from typing import Literal

from pydantic import Field, model_validator

from qualia_core.strict_model import Strict


class SimLidar(Strict):
    range_min_m: float = Field(default=0.05, ge=0, le=2)
    range_max_m: float = Field(default=12.0, gt=0, le=100)
    rate_hz: float = Field(default=10.0, ge=2, le=40)
    view_deg: float = Field(default=360.0, ge=10, le=360)
    beams: int = Field(default=360, ge=10, le=10_000)
    noise_m: float = Field(default=0.01, ge=0, le=0.2)
    x_m: float = Field(default=0.05, ge=-2, le=2)
    y_m: float = Field(default=0.0, ge=-2, le=2)
    yaw_deg: float = Field(default=0.0, ge=-360, le=360)
    """With `x_m` and `y_m`, the mount on the base. The view is centred on this bearing."""
    miss: Literal["inf", "nan", "zero", "past_max", "under_max"] = "inf"
    """What a beam with no return reads, whatever the cause."""
    sweep: Literal["instant", "forward", "reversed"] = "instant"
    """The order in which the beams are measured, relative to their order in the message."""
    stamp: Literal["start", "end"] = "start"
    """Which end of the sweep a scan's stamp is."""

    @model_validator(mode="after")
    def _has_a_range(self) -> "SimLidar":
        if self.range_min_m >= self.range_max_m:
            raise ValueError("range_min_m must be less than range_max_m")
        return self
