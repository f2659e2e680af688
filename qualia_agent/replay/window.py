"""Everything that the replay draws, over some seconds of evidence."""

import json
import math
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from qualia_agent.replay.outline import Reading, guard_output, guard_reason, pose_view
from qualia_agent.replay.recorded_robot import RecordedRobot
from qualia_agent.replay.views import Command, MissionStatus, Window
from qualia_agent.scene import (
    MAX_PLAN_POINTS,
    MAX_SCAN_POINTS,
    downsample,
    grid_view,
    moving_in_map,
)
from qualia_agent.schemas import GridView, MovingView, Point
from qualia_arena_recorder.audit import messages
from qualia_arena_recorder.sealed import Record, RunEvidence, text_of
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Floats, Pose2, Velocity
from qualia_core.sensors.calibration import Calibration
from qualia_core.sensors.cloud_to_scan import FLATTENED
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.readings import Reading as SensorReading
from qualia_core.settings.schema import Ros
from qualia_ros import cdr, topics

LEAD_IN_NS = 3 * NS_PER_S  # longer than a sample stays on show, and than a scan waits for its pose
PERIOD_MS, SCAN_PERIOD_MS = 90, 190
SAME_STAMP_NS = 60 * NS_PER_MS
MOVING_FIELDS = 9
_REQUESTS = (topics.CMD_VEL_REQUEST, topics.OPERATOR, topics.TELEOP)
_READ = (
    *(topics.MAP, topics.SITE, topics.LOST, topics.PLAN, topics.MISSION, topics.DIAGNOSTICS),
    *(topics.DRIVE_STATUS, topics.MOVING_OBSTACLES, topics.CALIBRATION, *_REQUESTS),
    *(topics.ODOM, topics.TF, topics.TF_STATIC),
)
_SCAN_DECODERS = {topics.LASER_SCAN: cdr.scan, topics.MULTI_ECHO_SCAN: cdr.multi_echo_scan}


def window_of(evidence: RunEvidence, mission_id: str, from_ms: int, to_ms: int) -> Window:
    from_ns, to_ns = from_ms * NS_PER_MS - LEAD_IN_NS, (to_ms + 1) * NS_PER_MS - 1
    robot = RecordedRobot(evidence, from_ns, to_ns)
    lidars = _lidars(evidence, robot.settings.ros)
    wanted = {*(topic.name for topic in _READ), *lidars, *robot.pose_topics}
    reading, by_topic = Reading(evidence, from_ns, to_ns, wanted), defaultdict(list)
    for record in reading:
        if record.topic == topics.MAP.name:  # a window of maps could be large
            record = record._replace(data=f"{zlib.crc32(record.data):08x}".encode())
        by_topic[record.topic].append(record)

    def merged(names: Iterable[str]) -> list[Record]:
        return sorted((r for name in names for r in by_topic[name]), key=attrgetter("time_ns"))

    def stream(topic: topics.Topic, decode: Callable[[Record], Any], **how: Any) -> list[Any]:
        return _samples(by_topic[topic.name], decode, from_ms, **how)

    poses = _Poses(robot, merged(robot.pose_topics))
    sensing = (topics.ODOM, topics.TF, topics.TF_STATIC, topics.CALIBRATION)
    scans = _scans(robot, merged([*lidars, *(topic.name for topic in sensing)]), lidars)
    return Window(
        from_ms=from_ms,
        to_ms=to_ms,
        footprint=downsample(Footprint(robot.settings.robot).outline(), MAX_PLAN_POINTS),
        gaps=reading.gaps(),
        map=stream(topics.MAP, lambda record: record.data.decode()),
        site=stream(topics.SITE, lambda record: json.loads(text_of(record))),
        pose=_since(_thinned(poses.samples(), PERIOD_MS), from_ms),
        lost=stream(topics.LOST, lambda record: messages.flag(record.data)),
        scan=_since(
            ((at_ms, _points(pose.apply(hits))) for at_ms, pose, hits in poses.pair(scans)), from_ms
        ),
        moving=stream(topics.MOVING_OBSTACLES, poses.moving_in, period_ms=PERIOD_MS, changes=_size),
        plan=stream(topics.PLAN, lambda r: downsample(cdr.path_points(r.data), MAX_PLAN_POINTS)),
        requested=_samples(merged(t.name for t in _REQUESTS), _request, from_ms, PERIOD_MS),
        guard=stream(topics.DRIVE_STATUS, guard_output, period_ms=PERIOD_MS, changes=guard_reason),
        measured=stream(
            topics.ODOM, lambda r: _command(cdr.odometry(r.data).velocity), period_ms=PERIOD_MS
        ),
        mission=stream(topics.MISSION, lambda record: _status(robot, record, mission_id)),
        problems=_since(_problems(robot, by_topic[topics.DIAGNOSTICS.name]), from_ms),
    )


def map_at(evidence: RunEvidence, at_ms: int) -> GridView:
    """The last map that was recorded up to that time."""
    at_ns, newest = at_ms * NS_PER_MS, None
    for record in evidence.records(at_ns, at_ns + NS_PER_MS - 1, [topics.MAP.name]):
        newest = record
    if not (newest and (raw := cdr.occupancy_grid(newest.data))):
        raise RefusedError(ErrorCode.NOT_FOUND, "the evidence has no map at that time")
    return grid_view(f"{zlib.crc32(newest.data):08x}", raw.grid())


class _Poses:
    """The poses of a window, each with its log time and its stamp."""

    def __init__(self, robot: RecordedRobot, records: list[Record]) -> None:
        self._poses: list[tuple[int, int, Pose2]] = []
        for record in records:
            with suppress(*cdr.DECODE_ERRORS):
                if (found := robot.pose_in(record)) and all(map(math.isfinite, found[1])):
                    self._poses.append((record.time_ns // NS_PER_MS, *found))
        self._stamps_ns = np.array([stamp_ns for _, stamp_ns, _ in self._poses], np.int64)

    def samples(self) -> Iterator[tuple[int, Any]]:
        return ((at_ms, pose_view(pose)) for at_ms, _, pose in self._poses)

    def pair(self, scans: Iterable[tuple[int, Floats]]) -> Iterator[tuple[int, Pose2, Floats]]:
        """Each scan that has a pose, at that pose's time, so that the two are drawn together."""
        last_ms = -math.inf
        for stamp_ns, hits in scans:
            if (near := self._near(stamp_ns)) and near[0] - last_ms >= SCAN_PERIOD_MS:
                last_ms = near[0]
                yield near[0], near[2], hits

    def moving_in(self, record: Record) -> list[MovingView] | None:
        cloud, stamp_ns = record.decoded(), cdr.clock_ns(record.data)
        if not cloud.width:
            return []
        if cloud.point_step != 4 * MOVING_FIELDS or not (near := self._near(stamp_ns)):
            return None
        rows = np.frombuffer(bytes(cloud.data), "<f4").reshape(-1, MOVING_FIELDS).astype(float)
        finite = rows[np.isfinite(rows).all(axis=1)]
        return moving_in_map({stamp_ns: finite}, deque([(stamp_ns, near[2])]))

    def _near(self, stamp_ns: int) -> tuple[int, int, Pose2] | None:
        if not self._poses:
            return None
        near = self._poses[int(np.abs(self._stamps_ns - stamp_ns).argmin())]
        return near if abs(near[1] - stamp_ns) <= SAME_STAMP_NS else None


def _lidars(evidence: RunEvidence, ros: Ros) -> dict[str, str]:
    """The `topic` of each lidar's readings, by its recorded name and that of its flat scans."""
    lidars = {}
    for key, topic in topics.lidars(ros).items():
        lidars[topic.name] = lidars[evidence.names.of((key or ros.scan_topic) + FLATTENED)] = key
    return lidars


def _scans(
    robot: RecordedRobot, records: list[Record], lidars: dict[str, str]
) -> Iterator[tuple[int, Floats]]:
    """Through the filter that the nodes use: each scan's stamp, and its hits on the base."""
    pipeline = SensorPipeline(robot.settings, with_odometry=robot.has_odometry)
    for record in records:
        readings: list[SensorReading] = []
        with suppress(*cdr.DECODE_ERRORS):
            if record.topic == topics.CALIBRATION.name:
                pipeline.apply(Calibration.model_validate_json(text_of(record)))
            elif record.topic == topics.ODOM.name:
                readings.append(cdr.odometry(record.data))
            elif record.topic in lidars:
                if decode := _SCAN_DECODERS.get(record.type_name):
                    readings.append(decode(record.data, lidars[record.topic]))
            elif (is_static := record.topic == topics.TF_STATIC.name) or pipeline.wants_tf:
                edges = cdr.transforms(record.data, is_static)
                readings += (edge for edge in edges if edge.frame != robot.settings.ros.map_frame)
        for observation in (each for reading in readings for each in pipeline.add(reading)):
            yield observation.scan.stamp_ns, observation.scan.hits
    yield from ((each.scan.stamp_ns, each.scan.hits) for each in pipeline.flush())


def _samples(
    records: list[Record],
    decode: Callable[[Record], Any],
    from_ms: int,
    period_ms: int = 0,
    changes: Callable[[Record], object] = lambda _: None,
) -> list[tuple[int, Any]]:
    """One a period, and each at which `changes` differs. Those that decode to None are left out."""
    samples: list[tuple[int, Any]] = []
    state: object = None
    for record in records:
        at_ms = record.time_ns // NS_PER_MS
        with suppress(*cdr.DECODE_ERRORS):
            is_due = not samples or at_ms - samples[-1][0] >= period_ms or changes(record) != state
            if is_due and (value := decode(record)) is not None:
                state = changes(record)
                samples.append((at_ms, value))
    return _since(samples, from_ms)


def _thinned(samples: Iterable[tuple[int, Any]], period_ms: int) -> Iterator[tuple[int, Any]]:
    last_ms = -math.inf
    for sample in samples:
        if sample[0] - last_ms >= period_ms:
            last_ms = sample[0]
            yield sample


def _since(samples: Iterable[tuple[int, Any]], from_ms: int) -> list[tuple[int, Any]]:
    """From the one that holds at that time."""
    every = list(samples)
    return every[max(sum(at_ms <= from_ms for at_ms, _ in every) - 1, 0) :]


def _problems(robot: RecordedRobot, records: list[Record]) -> Iterator[tuple[int, dict[str, str]]]:
    problems: dict[str, str] = {}
    for record in records:
        with suppress(*cdr.DECODE_ERRORS):
            for beat in messages.heartbeats(record.schema, record.data):
                problem = (
                    "" if beat.status == "ok" else robot.hide_paths(beat.reason) or beat.status
                )
                if problem != problems.get(beat.node, ""):
                    problems[beat.node] = problem
                    yield record.time_ns // NS_PER_MS, {n: p for n, p in problems.items() if p}


def _status(robot: RecordedRobot, record: Record, mission_id: str) -> MissionStatus | None:
    state = messages.mission_state(record.schema, record.data)
    if state.id != mission_id:
        return None
    return MissionStatus(status=state.status, reason=robot.hide_paths(state.reason), leg=state.leg)


def _request(record: Record) -> Command:
    return _command(cdr.twist(record.data, stamped=record.type_name == topics.TWIST_STAMPED))


def _command(velocity: Velocity) -> Command:
    linear_mps, angular_radps = (round(part, 3) for part in velocity)
    return Command(linear_mps=linear_mps, angular_radps=angular_radps)


def _points(points: Floats) -> list[Point]:
    return downsample(points.round(2), MAX_SCAN_POINTS)


def _size(record: Record) -> int:
    return len(record.data)
