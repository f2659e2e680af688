"""Keeps what the audit needs of each message, compactly, in one pass over the evidence."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_arena_recorder.audit import messages
from qualia_arena_recorder.audit.lidar_wear import PERIOD_S, LidarWear
from qualia_arena_recorder.audit.messages import GuardState, Heartbeat, MissionState
from qualia_arena_recorder.audit.timeline import STEP_S, Clock, History, Stream
from qualia_arena_recorder.payloads import THINNED_TOPIC, ThinnedStretch
from qualia_arena_recorder.sealed import Record, text_of
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import REST, Floats, Pose2
from qualia_core.sensors.calibration import Calibration
from qualia_core.sensors.readings import Odometry, RawScan
from qualia_core.sensors.scan_filter import ScanFilter
from qualia_core.sensors.stuck_drivers import has_detail
from qualia_core.sensors.tf_tree import TransformTree
from qualia_core.settings import Settings
from qualia_core.settings.live import SettingChanges, with_values
from qualia_core.settings.robot import Robot
from qualia_core.settings.schema import FROM_TF
from qualia_core.state.site import Site
from qualia_ros import cdr, topics

SECTIONS = ("robot", "lidar", "ros", "obstacles")
"""The settings that the audit reads. Those of the simulator are not among them."""
MAX_BEAMS, MAX_NEAR_POINTS = 360, 60
MOVING_M = 0.02  # metres plus radians, in `PERIOD_S`
STATES = tuple(
    topic.name
    for topic in (
        *(topics.RUN_INFO, topics.SETTING_CHANGES, topics.CALIBRATION, topics.TF_STATIC),
        *(topics.MAP, topics.SITE, topics.PLAN, topics.LOST, topics.MISSION, topics.ARM_STATE),
    )
)


class View(NamedTuple):
    """One scan of a step, filtered and in the base's frame."""

    scan: int
    """Its row in `Recording.scans`."""
    origin: complex
    bearings: Floats
    ranges: NDArray[np.float32]
    range_max_m: float
    is_repeat: bool
    """Its ranges are exactly those of the last one."""
    others: NDArray[np.complex64]
    """What the obstacle sources showed."""


class PackedMap(NamedTuple):
    """An hour of mapping has over a hundred."""

    cells: bytes
    shape: tuple[int, ...]
    resolution_m: float
    origin: tuple[float, float]

    def grid(self) -> Grid:
        cells = np.frombuffer(zlib.decompress(self.cells), np.int8).reshape(self.shape)
        return Grid(cells, self.resolution_m, self.origin)


class Recording:
    def __init__(self) -> None:
        self.clock, self.settings = Clock(), Settings()
        self.run: dict[str, Any] = {}
        self.scans, self.requests, self.commands = Stream(), Stream(), Stream(2)
        self.odometry, self.poses, self.wear = Stream(3), Stream(4), Stream(2)
        self.views: dict[int, View] = {}
        self.beats: dict[str, Stream] = defaultdict(Stream)
        self.health: dict[str, History[Heartbeat]] = defaultdict(History)
        self.guard, self.missions = History[GuardState](), History[MissionState]()
        self.plans, self.lost = History[Floats](), History[bool]()
        self.maps, self.sites = History[PackedMap](), History[Site]()
        self.stopped_itself = History[bool]()
        self.robots = History[Robot]()
        """Once its limits have been changed during the run."""
        self.cited: dict[str, History[None]] = defaultdict(History)
        """A message of each step, by topic or by node."""
        self._tree, self._wear = TransformTree(), LidarWear()
        self._filter = ScanFilter(self.settings)
        self._timing, self._lidar_frame = Calibration().timing, ""
        self._odometry: Odometry | None = None
        self._map_from_odom: Pose2 | None = None
        self._worn = -math.inf, Pose2()
        self._ranges, self._bearings, self._near = b"", np.empty(0), b""
        self._thinned_until_ns, self._has_begun = 0, False
        self._handlers: dict[str, Callable[[Record], None]] = {
            topics.RUN_INFO.name: self._on_run,
            topics.SETTING_CHANGES.name: self._on_settings,
            topics.CALIBRATION.name: self._on_calibration,
            topics.TF_STATIC.name: self._on_static,
            topics.TF.name: self._on_tf,
            topics.SCAN.name: self._on_scan,
            topics.ODOM.name: lambda record: self._on_odometry(record, cdr.odometry(record.data)),
            topics.NEAR_OBSTACLES.name: self._on_near,
            topics.POSE.name: lambda record: self._on_pose(record, *cdr.pose(record.data)),
            topics.LOST.name: self._on_lost,
            topics.MAP.name: self._on_map,
            topics.SITE.name: self._on_site,
            topics.MISSION.name: self._on_mission,
            topics.PLAN.name: self._on_plan,
            topics.CMD_VEL_REQUEST.name: self._on_request,
            topics.CMD_VEL.name: self._on_command,
            topics.DRIVE_STATUS.name: self._on_guard,
            topics.ARM_STATE.name: self._on_arming,
            topics.DIAGNOSTICS.name: self._on_health,
            THINNED_TOPIC: self._on_thinned,
        }

    @property
    def topics(self) -> frozenset[str]:
        return frozenset(self._handlers)

    @property
    def has_fixed_map(self) -> bool:
        return bool(self.run.get("map_path")) and not self.run.get("extend")

    @property
    def clock_offset_s(self) -> float:
        """How far odometry's clock is ahead of the lidar's: as last learned, or as declared."""
        return self._timing.get(self._lidar_frame, self.settings.lidar).clock_offset_s

    def history_of(self, source: str) -> History[Any]:
        """The messages that can be cited, of a topic or of a `node_source`."""
        states: dict[str, History[Any]] = {
            topics.DRIVE_STATUS.name: self.guard,
            topics.MISSION.name: self.missions,
            topics.PLAN.name: self.plans,
            topics.LOST.name: self.lost,
            topics.MAP.name: self.maps,
        }
        return states.get(source) or self.cited[source]

    def add(self, record: Record) -> None:
        """A message that cannot be decoded counts as lost."""
        if not (handler := self._handlers.get(record.topic)):
            return
        is_state = record.topic in STATES or record.topic == THINNED_TOPIC
        if record.time_ns >= self._thinned_until_ns and (self._has_begun or not is_state):
            self.clock.on_message(record.time_ns)
            self._has_begun = True
        elif not is_state:
            return
        with suppress(QualiaError, *cdr.DECODE_ERRORS):
            handler(record)

    def interrupt(self) -> None:
        self.clock.interrupt(is_explained=True)
        self._has_begun = False

    def _keep(self, name: str, record: Record) -> None:
        cited, now_s = self.cited[name], self.clock.now_s
        if not cited.times_s or now_s - cited.times_s[-1] >= STEP_S:
            cited.add(now_s, None, record)

    def _on_thinned(self, record: Record) -> None:
        """Nothing happened, and the samples would look like streams that keep stopping."""
        breaks = self.clock.breaks
        if breaks and record.time_ns <= self.clock.times_ns[-1]:  # its own lateness made one
            breaks[-1] = breaks[-1]._replace(is_explained=True)
        self._thinned_until_ns = ThinnedStretch.from_cdr(record.data).to_ns
        self.interrupt()

    def _on_run(self, record: Record) -> None:
        self.run = json.loads(text_of(record))["run"]
        recorded, sections = self.run.pop("settings"), {}
        for name in SECTIONS:
            model = type(getattr(self.settings, name))
            known = {k: v for k, v in recorded.get(name, {}).items() if k in model.model_fields}
            sections[name] = model.model_validate_json(json.dumps(known))
        self.settings = Settings().model_copy(update=sections)
        self._filter = ScanFilter(self.settings)
        self.clock.is_simulated = self.settings.ros.use_sim_time

    def _on_settings(self, record: Record) -> None:
        changes = SettingChanges.model_validate_json(text_of(record)).values
        own = {key: value for key, value in changes.items() if key.startswith("robot.")}
        self.robots.set(self.clock.now_s, with_values(self.settings, own).robot, record)

    def _on_calibration(self, record: Record) -> None:
        self._timing = Calibration.model_validate_json(text_of(record)).timing

    def _on_static(self, record: Record) -> None:
        for edge in cdr.transforms(record.data, static=True):
            self._tree.add(edge)

    def _on_tf(self, record: Record) -> None:
        """It stands in for a missing odometry topic, or for the `pose` node."""
        ros = self.settings.ros
        if self.views and self.poses and ros.odom_topic != FROM_TF and not self._map_from_odom:
            return
        for edge in cdr.transforms(record.data):
            self._tree.add(edge)
            if edge.frame == ros.map_frame and "pose" not in self.run.get("nodes", ["pose"]):
                self._map_from_odom = edge.planar_pose
            elif ros.odom_topic == FROM_TF and edge.frame.rpartition("/")[2] == "odom":
                frames = edge.frame, edge.child_frame
                self._on_odometry(record, Odometry(edge.stamp_ns, *frames, edge.planar_pose, REST))

    def _on_odometry(self, record: Record, odometry: Odometry) -> None:
        if math.isfinite(sum(odometry.pose)):
            self._odometry = odometry
            self.clock.on_stamp(odometry.stamp_ns)
            self.odometry.add(self.clock, record.time_ns, odometry.stamp_ns, *odometry.pose)
            self._keep(topics.ODOM.name, record)

    def _on_pose(self, record: Record, stamp_ns: int, pose: Pose2, variance_m2: float) -> None:
        self.poses.add(self.clock, record.time_ns, stamp_ns, *pose, variance_m2)
        self._keep(topics.POSE.name, record)

    def _on_scan(self, record: Record) -> None:
        clock, stamp_ns = self.clock, cdr.clock_ns(record.data)
        clock.on_stamp(stamp_ns)
        self.scans.add(clock, record.time_ns, stamp_ns)
        self._keep(topics.SCAN.name, record)
        if not (odometry := self._odometry):
            return
        if self._map_from_odom:
            self._on_pose(record, odometry.stamp_ns, self._map_from_odom @ odometry.pose, math.nan)
        read = _SCAN_DECODERS.get(record.type_name)
        if read and (step := len(clock.times_ns) - 1) not in self.views:
            self._view(step, read(record.data), odometry, record.time_ns)

    def _view(self, step: int, raw: RawScan, odometry: Odometry, log_ns: int) -> None:
        mount, self._lidar_frame = self._tree.mount(odometry.child_frame, raw.frame), raw.frame
        if not mount or self._filter.fault(raw, mount):
            return
        scan, stride = self._filter.clean(raw, mount), -(-len(raw.ranges) // MAX_BEAMS)
        if not np.array_equal(bearings := scan.bearings[::stride], self._bearings):
            self._bearings = bearings  # shared, while the driver keeps to them
        ranges, before = raw.ranges.tobytes(), self._ranges
        self.views[step] = View(
            *(len(self.scans) - 1, complex(*scan.origin), self._bearings),
            *(scan.ranges[::stride].astype(np.float32), scan.range_max_m),
            ranges == before and has_detail(raw),
            messages.near_points(self._near, MAX_NEAR_POINTS),
        )
        self._ranges, (worn_s, worn_at) = ranges, self._worn
        if self.clock.now_s - worn_s >= PERIOD_S:
            self._worn = self.clock.now_s, odometry.pose
            if not worn_at.is_near(odometry.pose, MOVING_M, MOVING_M):
                self.wear.add(self.clock, log_ns, raw.stamp_ns, *self._wear.add(raw))

    def _on_near(self, record: Record) -> None:
        self._near = record.data

    def _on_lost(self, record: Record) -> None:
        self.lost.set(self.clock.now_s, messages.flag(record.data), record)

    def _on_map(self, record: Record) -> None:
        if raw := cdr.occupancy_grid(record.data):
            grid = raw.grid()
            packed = zlib.compress(grid.cells.tobytes(), 1)
            place = grid.cells.shape, grid.resolution_m, grid.origin
            self.maps.set(self.clock.now_s, PackedMap(packed, *place), record)

    def _on_site(self, record: Record) -> None:
        self.sites.set(self.clock.now_s, Site.model_validate_json(text_of(record)), record)

    def _on_mission(self, record: Record) -> None:
        self.missions.set(
            self.clock.now_s, messages.mission_state(record.schema, record.data), record
        )

    def _on_plan(self, record: Record) -> None:
        if np.isfinite(poses := cdr.path_poses(record.data)).all():
            self.plans.add(self.clock.now_s, poses, record)

    def _on_request(self, record: Record) -> None:
        self.requests.add(self.clock, record.time_ns, 0)
        self._keep(record.topic, record)

    def _on_command(self, record: Record) -> None:
        command = cdr.twist(record.data, stamped=record.type_name == topics.TWIST_STAMPED)
        self.commands.add(self.clock, record.time_ns, 0, *command)
        self._keep(record.topic, record)

    def _on_guard(self, record: Record) -> None:
        self.clock.on_stamp(cdr.clock_ns(record.data))
        self.guard.set(self.clock.now_s, messages.guard_state(record.schema, record.data), record)

    def _on_arming(self, record: Record) -> None:
        self.stopped_itself.set(self.clock.now_s, messages.is_stopped_by_guard(record), record)

    def _on_health(self, record: Record) -> None:
        for beat in messages.heartbeats(record.schema, record.data):
            self.beats[beat.node].add(self.clock, record.time_ns, 0)
            self.health[beat.node].set(self.clock.now_s, beat, record)
            self._keep(node_source(beat.node), record)


def node_source(node: str) -> str:
    return f"{topics.DIAGNOSTICS.name}/{node}"


_SCAN_DECODERS = {topics.LASER_SCAN: cdr.scan, topics.MULTI_ECHO_SCAN: cdr.multi_echo_scan}
