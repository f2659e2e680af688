"""Settings of the stack's own parts, and the model that holds every section."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from qualia_core.errors import QualiaError
from qualia_core.settings.lidar import LidarSettings
from qualia_core.settings.robot import Disturbances, Robot
from qualia_core.settings.simulation import SimLidar
from qualia_core.strict_model import Strict

_ROS_NAME = r"/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*"
TopicName = Annotated[str, Field(pattern=f"^{_ROS_NAME}$")]
DottedPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]

COUPLING_SCALE_RANGE = (0.25, 4.0)
TLS_PORT = 8443


class Ros(Strict):
    namespace: str = Field(default="", pattern=f"^(/|{_ROS_NAME})?$")
    global_tf: bool = False
    use_sim_time: bool = False
    scan_topic: TopicName = "scan"
    odom_topic: TopicName = "odom"
    cmd_vel_topic: TopicName = "cmd_vel"
    hazard_topic: TopicName = "hazard"
    battery_topic: TopicName = "battery_state"
    cmd_vel_type: Literal["auto", "Twist", "TwistStamped"] = "auto"
    map_frame: str = Field(default="map", min_length=1)


class Map(Strict):
    resolution_m: float = Field(default=0.05, ge=0.02, le=0.2)


class BeliefSettings(Strict):
    pace_ms: int = Field(default=250, ge=0, le=60_000)


class Fly(Strict):
    mode: Literal["prior", "off"] = "prior"
    coupling_scale: float = Field(default=1.0, allow_inf_nan=True)
    adapt: bool = False
    prior_path: Path | None = None

    @field_validator("mode", mode="before")
    @classmethod
    def _unquoted_off(cls, mode: object) -> object:
        return "off" if mode is False else mode  # YAML reads a bare `off` as false

    @field_validator("coupling_scale")
    @classmethod
    def _clamped(cls, scale: float) -> float:
        return clamp_coupling_scale(scale)


def clamp_coupling_scale(scale: float) -> float:
    if scale != scale:
        raise ValueError("the coupling scale must be a number")
    low, high = COUPLING_SCALE_RANGE
    return min(max(scale, low), high)


class Agent(Strict):
    port: int = Field(default=8080, ge=1, le=65535)
    url: str | None = Field(default=None, pattern=r"^https?://[^\s/]+\S*$")
    listen: str | None = None
    certificate: Path | None = None
    private_key: Path | None = None

    @field_validator("url")
    @classmethod
    def _without_secrets(cls, url: str | None) -> str | None:
        """Not a `ValueError`, whose message would repeat the secret."""
        if url and set(url) & set("#@?"):
            raise QualiaError("agent.url is recorded as evidence: put the token in QUALIA_TOKEN")
        return url

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str | None) -> str | None:
        if listen:
            _host_and_port(listen)
        return listen

    @property
    def network_address(self) -> tuple[str, int] | None:
        """Where the TLS listener binds, if there is one."""
        return _host_and_port(self.listen) if self.listen else None

    @property
    def local_address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def address(self) -> str:
        """Where strands find the agent."""
        return (self.url or self.local_address).rstrip("/")


def _host_and_port(listen: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([\da-f:]+)\]|([a-z\d.-]*))(?::(\d{1,5}))?", listen, re.I | re.A)
    if not found or listen.isdigit() or not 0 < (port := int(found[3] or TLS_PORT)) < 2**16:
        raise ValueError("give HOST or HOST:PORT, such as 0.0.0.0 or [::]:8443")
    return found[1] or found[2] or "0.0.0.0", port


class Navigation(Strict):
    planner: DottedPath = (
        "qualia_runners.navigation.planners.hybrid_astar.planner.HybridAStarPlanner"
    )
    controller: DottedPath = "qualia_runners.navigation.controllers.mppi.MppiController"
    layers: tuple[DottedPath, ...] = ()
    xy_goal_tolerance_m: float = Field(default=0.05, ge=0.01, le=2)
    yaw_goal_tolerance_rad: float = Field(default=0.087, ge=0.02, le=3.2)
    max_reverse_mps: float = Field(default=0.25, ge=0, le=3)
    clearance_m: float = Field(default=0.3, ge=0.05, le=0.8)
    search_limit_m: float = Field(default=200.0, ge=0, le=100_000)
    """How far the robot may drive towards one goal while its path crosses unmapped space."""


class Missions(Strict):
    behaviors: tuple[DottedPath, ...] = ()


class Battery(Strict):
    low_charge: float = Field(default=0.2, ge=0, lt=0.95)
    low_voltage: float = Field(default=0.0, ge=0)


class EvidenceSettings(Strict):
    segment_s: float = Field(default=60, ge=1, le=3600)
    segment_mb: float = Field(default=64, ge=0.1, le=2000)
    quota_mb: float = Field(default=4000, gt=0)
    min_free_mb: float = Field(default=500, ge=0)
    runs_kept: int = Field(default=20, ge=1)
    topics: tuple[TopicName, ...] = ()


class LearningSettings(Strict):
    automatic: bool = True
    """Whether the `registry` node trains by itself. It always evaluates imported models."""
    min_driving_s: float = Field(default=180, ge=30, le=3600)
    """How much sealed driving a first model needs, and how much more each later one."""
    iterations: int = Field(default=2500, ge=100, le=100_000)
    deadline_s: float = Field(default=1800, ge=1, le=86_400)


class Settings(Strict):
    robot: Robot = Robot()
    lidar: LidarSettings = LidarSettings()
    ros: Ros = Ros()
    map: Map = Map()
    navigation: Navigation = Navigation()
    missions: Missions = Missions()
    belief: BeliefSettings = BeliefSettings()
    fly: Fly = Fly()
    agent: Agent = Agent()
    battery: Battery = Battery()
    evidence: EvidenceSettings = EvidenceSettings()
    learning: LearningSettings = LearningSettings()
    sim: Disturbances = Disturbances()
    sim_lidar: SimLidar = SimLidar()
