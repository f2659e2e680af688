"""Settings of the stack's own parts, and the model that holds every section."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from qualia_core.errors import QualiaError
from qualia_core.settings.docking import Docking
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.settings.lidar import LidarSettings
from qualia_core.settings.names import ROS_NAME, TopicName
from qualia_core.settings.obstacles import ObstacleSources, SimObstacleSensors
from qualia_core.settings.robot import Disturbances, Robot
from qualia_core.settings.simulation import SimBattery, SimDock, SimGyro, SimLidar
from qualia_core.settings.waking import Waking
from qualia_core.strict_model import Strict

DottedPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]

COUPLING_SCALE_RANGE = (0.25, 4.0)
TLS_PORT = 8443
FROM_TF = "tf"  # as `ros.odom_topic`


class Ros(Strict):
    namespace: str = Field(
        default="",
        pattern=f"^(/|{ROS_NAME})?$",
        description="The namespace of every node and topic.",
    )
    global_tf: bool = Field(
        default=False, description="In a namespace, use /tf and /tf_static all the same."
    )
    use_sim_time: bool = Field(default=False, description="Follow /clock.")
    scan_topic: TopicName = Field(
        default="scan", description="The lidar's LaserScan, MultiEchoLaserScan or PointCloud2."
    )
    extra_scan_topics: tuple[TopicName, ...] = Field(
        default=(),
        max_length=3,
        description="Further lidars to map with. If one goes silent, the robot is held.",
    )
    cloud_min_height_m: float = Field(
        default=0.1, ge=-2, le=5, description="A 3D lidar's points below this are the floor."
    )
    cloud_max_height_m: float = Field(
        default=0.0,
        ge=0,
        le=10,
        description="A 3D lidar's points above this are ignored. 0 takes 0.3 m above the lidar.",
    )
    odom_topic: TopicName = Field(
        default="odom", description="The base's Odometry, or `tf` if it is only there."
    )
    imu_topic: str = Field(
        default="",
        pattern=f"^({ROS_NAME})?$",
        description="An Imu whose gyro gives SLAM its heading. If empty, only a log's is used; "
        "with `none`, not even that.",
    )
    cmd_vel_topic: TopicName = Field(
        default="cmd_vel", description="Where the base takes its velocity."
    )
    hazard_topic: TopicName = Field(
        default="hazard", description="A Bool from bumpers and cliff sensors."
    )
    battery_topic: TopicName = Field(default="battery_state", description="The BatteryState.")
    cmd_vel_type: Literal["auto", "Twist", "TwistStamped"] = Field(
        default="auto",
        description="The type of cmd_vel. auto takes the one that the base subscribes to.",
    )
    map_frame: str = Field(default="map", min_length=1, description="The map's frame.")
    park_after_s: float = Field(
        default=30.0,
        ge=0,
        le=86_400,
        description="The nodes slow down once the robot has stood idle this long. 0 is never.",
    )

    @property
    def gyro_topic(self) -> str:
        """Empty if none is named."""
        return "" if self.imu_topic == "none" else self.imu_topic

    @model_validator(mode="after")
    def _sensors_are_consistent(self) -> "Ros":
        if len({self.scan_topic, *self.extra_scan_topics}) <= len(self.extra_scan_topics):
            raise ValueError("extra_scan_topics repeats a topic, or holds scan_topic")
        if "scan" in self.extra_scan_topics:  # the nodes remap that name to scan_topic
            raise ValueError("make `scan` the scan_topic, and the other lidar an extra one")
        if 0 < self.cloud_max_height_m <= self.cloud_min_height_m:
            raise ValueError("cloud_min_height_m must be less than cloud_max_height_m")
        return self


class Map(Strict):
    resolution_m: float = Field(default=0.05, ge=0.02, le=0.2, description="The size of a cell.")


class BeliefSettings(Strict):
    pace_ms: int = Field(
        default=250,
        ge=0,
        le=60_000,
        description="How old belief may be before results are held back. 0 turns that off.",
    )


class Fly(Strict):
    mode: Literal["prior", "off"] = Field(
        default="prior", description="Whether the fly prior weights the planner."
    )
    coupling_scale: float = Field(
        default=1.0,
        allow_inf_nan=True,
        description="The dial: how strongly the fly prior counts. It is clamped to 0.25-4.",
    )
    adapt: bool = Field(
        default=False,
        description="A failed mission raises the scale, and a completed one lowers it.",
    )
    prior_path: Path | None = Field(default=None, description="A prior from `qualia prior build`.")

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
    port: int = Field(default=8080, ge=1, le=65535, description="The HTTP port on loopback.")
    url: str | None = Field(
        default=None,
        pattern=r"^https?://[^\s/]+\S*$",
        description="Where strands post, if not to that port.",
    )
    listen: str | None = Field(
        default=None, description="HOST or HOST:PORT for a TLS listener on the network."
    )
    certificate: Path | None = Field(
        default=None, description="A certificate of your own, for that listener."
    )
    private_key: Path | None = Field(default=None, description="That certificate's key.")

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
    planner: DottedPath = Field(
        default="qualia_runners.navigation.planners.hybrid_astar.planner.HybridAStarPlanner",
        description="The GlobalPlanner's class.",
    )
    controller: DottedPath = Field(
        default="qualia_runners.navigation.controllers.mppi.MppiController",
        description="The Controller's class.",
    )
    layers: tuple[DottedPath, ...] = Field(
        default=(), description="The classes of extra CostmapLayers."
    )
    xy_goal_tolerance_m: float = Field(
        default=0.05, ge=0.01, le=2, description="How near to a goal the robot must come to rest."
    )
    yaw_goal_tolerance_rad: float = Field(
        default=0.087,
        ge=0.02,
        le=3.2,
        description="How near to a goal's heading the robot must come to rest.",
    )
    max_reverse_mps: float = Field(
        default=0.25,
        ge=0,
        le=3,
        description="The top speed in reverse. 0 for a base that must not reverse.",
    )
    clearance_m: float = Field(
        default=0.3,
        ge=0.05,
        le=0.8,
        description="The gap to obstacles that paths keep wherever there is room.",
    )
    search_limit_m: float = Field(
        default=200.0,
        ge=0,
        le=100_000,
        description="How far the robot may drive towards one goal while its path "
        "crosses unmapped space.",
    )


class Missions(Strict):
    behaviors: tuple[DottedPath, ...] = Field(
        default=(), description="The classes of extra kinds of mission."
    )
    image_topic: TopicName = Field(
        default="camera/image_raw",
        description="The Image or CompressedImage topic of a picture task that names none.",
    )


class Battery(Strict):
    low_charge: float = Field(
        default=0.2,
        ge=0,
        lt=0.95,
        description="The robot leaves for its dock in time to arrive with this fraction. "
        "With no dock it goes home below it. 0 turns that off.",
    )
    resume_charge: float = Field(
        default=0.9, gt=0, le=1, description="Missions go on once it has charged to this fraction."
    )
    low_voltage: float = Field(
        default=0.0, ge=0, description="If set, this voltage decides instead."
    )


class LearningSettings(Strict):
    automatic: bool = Field(
        default=True,
        description="Whether the `registry` node trains by itself. It always evaluates "
        "imported models.",
    )
    min_driving_s: float = Field(
        default=180,
        ge=30,
        le=3600,
        description="How much sealed driving a first model needs, and how much more "
        "each later one.",
    )
    iterations: int = Field(
        default=2500, ge=100, le=100_000, description="The steps of one training."
    )
    deadline_s: float = Field(
        default=1800, ge=1, le=86_400, description="How long one training may take."
    )


class Settings(Strict):
    robot: Robot = Robot()
    lidar: LidarSettings = LidarSettings()
    obstacles: ObstacleSources = ObstacleSources()
    ros: Ros = Ros()
    map: Map = Map()
    navigation: Navigation = Navigation()
    missions: Missions = Missions()
    belief: BeliefSettings = BeliefSettings()
    fly: Fly = Fly()
    agent: Agent = Agent()
    battery: Battery = Battery()
    docking: Docking = Docking()
    waking: Waking = Waking()
    evidence: EvidenceSettings = EvidenceSettings()
    learning: LearningSettings = LearningSettings()
    sim: Disturbances = Disturbances()
    sim_lidar: SimLidar = SimLidar()
    sim_gyro: SimGyro = SimGyro()
    sim_dock: SimDock = SimDock()
    sim_battery: SimBattery = SimBattery()
    sim_obstacles: SimObstacleSensors = SimObstacleSensors()
