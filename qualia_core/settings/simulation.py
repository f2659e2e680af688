"""Settings of the simulated devices. The stack never reads them: it learns from readings."""

from typing import Literal

from pydantic import Field, field_validator, model_validator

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
    rear: bool = Field(
        default=False,
        description="Add a twin, half a turn round the base, that shares the topic. Each of "
        "`ros.extra_scan_topics` gets one anyway.",
    )
    rear_rate_hz: float = Field(
        default=0.0, ge=0, le=40, description="A twin's scans a second. 0 takes `rate_hz`."
    )
    rings: int = Field(
        default=0,
        ge=0,
        le=128,
        description="If set, it is a 3D lidar that sends clouds, with this many rings within 15° "
        "of level.",
    )
    z_m: float = Field(default=0.3, ge=0.05, le=2, description="A 3D lidar's height.")

    @model_validator(mode="after")
    def _has_a_range(self) -> "SimLidar":
        if self.range_min_m >= self.range_max_m:
            raise ValueError("range_min_m must be less than range_max_m")
        return self


class SimGyro(Strict):
    """The simulated robot has one if `ros.imu_topic` names a topic."""

    bias_radps: float = Field(
        default=0.02, ge=0, le=1, description="Each seed draws a bias of up to this."
    )
    drift_radps: float = Field(
        default=0.001, ge=0, le=1, description="How far the bias wanders in 100 s."
    )
    noise_radps: float = Field(
        default=0.003, ge=0, le=1, description="The standard deviation of a reading."
    )
    upside_down: bool = Field(default=False, description="Its mount, as tf also has it.")


class SimDock(Strict):
    shape: Literal["none", "box", "v", "posts", "cradle", "flat"] = Field(
        default="none", description="What the lidar sees of the dock. With `none` there is no dock."
    )
    backwards: bool = Field(default=False, description="The robot's contacts are on its tail.")
    pose: tuple[float, ...] = Field(
        default=(),
        description="x, y and yaw of the docked robot, in the plan's frame. If empty, the dock "
        "stands against a wall near the start.",
    )
    start_docked: bool = Field(default=True, description="The robot starts on the dock.")
    contact_failures: float = Field(
        default=0.0, ge=0, le=1, description="The fraction of good dockings that get no current."
    )
    lidar_off: bool = Field(
        default=False, description="The lidar sends nothing while the contacts are closed."
    )

    @field_validator("pose")
    @classmethod
    def _is_a_pose(cls, pose: tuple[float, ...]) -> tuple[float, ...]:
        if len(pose) not in (0, 3):
            raise ValueError("give x, y and yaw, or nothing")
        return pose


class SimBattery(Strict):
    capacity_wh: float = Field(
        default=0.0, ge=0, le=100_000, description="With 0 there is no battery to run flat."
    )
    start_charge: float = Field(default=0.9, ge=0, le=1, description="As a fraction.")
    idle_w: float = Field(default=8.0, ge=0, le=10_000, description="The drain at rest.")
    drive_w_per_mps: float = Field(
        default=30.0, ge=0, le=10_000, description="The further drain, by the wheels' speed."
    )
    charge_w: float = Field(
        default=30.0, gt=0, le=100_000, description="What the dock adds, until the last tenth."
    )
    full_voltage: float = Field(
        default=16.8, gt=0, le=100, description="Of a lithium-ion pack, full and at rest."
    )
    rate_hz: float = Field(default=1.0, ge=0.01, le=20, description="Readings a second.")
    percentage: Literal["fraction", "percent", "voltage", "zero", "nan"] = Field(
        default="fraction",
        description="What the driver sends as the charge. `voltage` is 0-100, from the voltage.",
    )
    reports_status: bool = Field(default=True, description="If not, the status is unknown.")
    reports_current: bool = Field(default=True, description="If not, the current is NaN.")
    charger_delay_s: float = Field(
        default=2.0, ge=0, le=60, description="From contact until current flows."
    )
