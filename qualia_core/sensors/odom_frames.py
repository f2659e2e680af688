"""Relates the `odom` topic to tf, and so `map → odom` to the topic.

The stack uses the topic. On many robots an EKF publishes a different estimate as `odom → base` on
tf, so there are two odometry frames, often of one name: the topic's, and tf's.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2
from qualia_core.sensors.odometry_buffer import OdometryBuffer
from qualia_core.sensors.plausibility import is_possible
from qualia_core.sensors.readings import Odometry, Transform

MAX_GAP_M, MAX_GAP_RAD = 0.03, 0.02
DEBOUNCE = 3  # consecutive comparisons that must agree, since stamps jitter
COMPARE_PERIOD_NS = 45 * NS_PER_MS
SAME_CLOCK_NS = NS_PER_S
DISCOVERY_NS = 1500 * NS_PER_MS  # how long to wait for odometry on tf
SETTLING_NS = NS_PER_S  # after a jump of the topic, for the localizer to follow


class _Link(NamedTuple):
    parent: str
    pose: Pose2
    static: bool


class OdomFrames:
    """The transform between the two odometry frames: identity until they are found to differ."""

    def __init__(self, map_frame: str) -> None:
        self.latest: Odometry | None = None
        self.differ = False
        self.gap = Pose2()
        """The base's last pose on tf, relative to its pose on the topic."""
        self.comparisons = 0
        self._map_frame = map_frame
        self._edges: dict[str, _Link] = {}
        self._buffer = OdometryBuffer()
        self._poses: deque[Pose2] = deque(maxlen=20)
        self._sample: tuple[int, Pose2] | None = None
        self._offsets: deque[tuple[int, Pose2]] = deque(maxlen=40)
        self._disagreements = 0

    @property
    def tf_frame(self) -> str:
        """The frame that `map` must be joined to: on tf, a frame has only one parent."""
        if self.latest is None:
            return "odom"
        chain = self._chain(self.latest)
        return chain[-1].parent if chain and not chain[-1].static else self.latest.frame

    @property
    def problem(self) -> str:
        if not (self.differ and self.latest):
            return ""
        return f"the odom topic disagrees with {self.tf_frame} → {self.latest.child_frame} on tf"

    def tf_from_topic(self, stamp_ns: int | None = None) -> Pose2:
        """As it was at a recent time, or else as it is now."""
        if not self.differ:
            return Pose2()
        offsets = self._offsets
        if stamp_ns is not None:
            at_ns, offset = min(offsets, key=lambda each: abs(each[0] - stamp_ns))
            if abs(at_ns - stamp_ns) < SAME_CLOCK_NS:
                return offset
        return offsets[-1][1]

    def on_odometry(self, odometry: Odometry) -> bool:
        """Returns whether the topic jumped."""
        self.latest = odometry
        self._poses.append(odometry.pose)
        jumped = self._buffer.add(odometry)
        self._buffer.trim_to(odometry.stamp_ns, SAME_CLOCK_NS)
        self._compare(odometry)
        return jumped

    def on_transform(self, edge: Transform) -> None:
        if edge.frame == self._map_frame or not is_possible(edge):
            return
        self._edges[edge.child_frame] = added = _Link(edge.frame, edge.planar_pose, edge.static)
        if edge.static or self._sample or not (odometry := self.latest):
            return
        if self._offsets and 0 <= edge.stamp_ns - self._offsets[-1][0] < COMPARE_PERIOD_NS:
            return
        if (chain := self._chain(odometry)) and chain[-1] is added:
            tf_from_base = Pose2()
            for link in chain:
                tf_from_base = link.pose @ tf_from_base
            self._sample = edge.stamp_ns, tf_from_base
            self._compare(odometry)

    def _chain(self, odometry: Odometry) -> list[_Link]:
        """The edges from the base up to the topic's frame, or else to the root."""
        chain: list[_Link] = []
        frame = odometry.child_frame
        while frame != odometry.frame and (edge := self._edges.get(frame)) and edge not in chain:
            chain.append(edge)
            frame = edge.parent
        return chain

    def _compare(self, latest: Odometry) -> None:
        if self._sample is None or 0 < self._sample[0] - latest.stamp_ns < SAME_CLOCK_NS:
            return
        (stamp_ns, tf_from_base), self._sample = self._sample, None
        # One driver that sends both may stamp them differently, but its poses are the same.
        near = (pose for pose in self._poses if abs(pose.x - tf_from_base.x) < 1e-3)
        same = (pose for pose in near if _is_small(pose.inverse() @ tf_from_base, 1e-4))
        topic_from_base = next(same, None) or self._buffer.at(stamp_ns) or latest.pose
        self._offsets.append((stamp_ns, tf_from_base @ topic_from_base.inverse()))
        self.gap = topic_from_base.inverse() @ tf_from_base
        self.comparisons += 1
        differ = not _is_small(self.gap, 0.1 if self.differ else 1.0)
        self._disagreements = self._disagreements + 1 if differ != self.differ else 0
        if self._disagreements == DEBOUNCE or self.comparisons == 1:
            self.differ, self._disagreements = differ, 0


def _is_small(gap: Pose2, fraction: float) -> bool:
    return math.hypot(gap.x, gap.y) < fraction * MAX_GAP_M and abs(gap.yaw) < fraction * MAX_GAP_RAD


@dataclass(frozen=True)
class Localization:
    stamp_ns: int
    """Of the transform. Localizers stamp it up to a second in the future."""
    updated_ns: int | None
    """When it was last updated, on the caller's clock. None if it is static: it never expires."""
    map_from_odom: Pose2
    """To the frame of the `odom` topic."""


class LocalizationListener:
    """Follows `map → odom`, whichever localizer publishes it."""

    def __init__(self, map_frame: str) -> None:
        self.frames = OdomFrames(map_frame)
        self._map_frame = map_frame
        self._received: dict[str, tuple[Transform, int]] = {}
        self._jumped_ns: int | None = None
        self._started_ns: int | None = None

    def frames_are_known(self, now_ns: int) -> bool:
        """Whether the topic has been compared with tf, or the wait for tf has timed out."""
        waited = self._started_ns is not None and abs(now_ns - self._started_ns) > DISCOVERY_NS
        return waited or self.frames.comparisons > 0

    def on_odometry(self, odometry: Odometry, now_ns: int) -> None:
        if self.frames.on_odometry(odometry):
            self._jumped_ns = now_ns
        if self._started_ns is None:
            self._started_ns = now_ns

    def on_transform(self, edge: Transform, now_ns: int) -> None:
        self.frames.on_transform(edge)
        if edge.frame == self._map_frame and is_possible(edge):
            known, _ = self._received.get(edge.child_frame, (None, 0))
            # A SLAM that has stalled may keep repeating its last transform with the same stamp.
            if edge != known or not edge.stamp_ns:
                self._received[edge.child_frame] = edge, now_ns

    def latest(self, now_ns: int) -> Localization | None:
        """None before the first, and for a moment after the topic jumps, as at a base's reboot."""
        if self._jumped_ns is not None and 0 <= now_ns - self._jumped_ns < SETTLING_NS:
            return None
        entry = self._received.get(self.frames.tf_frame)
        if not (entry and self.frames_are_known(now_ns)):
            return None
        edge, updated_ns = entry
        map_from_odom = edge.planar_pose @ self.frames.tf_from_topic()
        return Localization(edge.stamp_ns, None if edge.static else updated_ns, map_from_odom)

    def fresh(self, now_ns: int, timeout_ns: int) -> Pose2 | None:
        """`map_from_odom`, unless it is too old to drive on."""
        if not (latest := self.latest(now_ns)):
            return None
        is_stale = latest.updated_ns is not None and now_ns - latest.updated_ns > timeout_ns
        return None if is_stale else latest.map_from_odom


class TfSchedule:
    """When a node that only compares the two frames subscribes to `tf`, which has a high rate.

    Briefly at the start, after some travel and once a minute. Continuously if the frames differ.
    """

    LISTEN_NS, PAUSE_NS = 3 * NS_PER_S, 60 * NS_PER_S
    FIRST_TRAVEL, MAX_TRAVEL = 0.5, 8.0  # metres plus radians

    def __init__(self, frames: OdomFrames, now_ns: int) -> None:
        self._frames = frames
        self._listening, self._since_ns, self._comparisons = True, now_ns, 0
        self._pose: Pose2 | None = None
        self._moved, self._travel = 0.0, self.FIRST_TRAVEL

    def should_listen(self, now_ns: int) -> bool:
        frames = self._frames
        if frames.latest is None:
            self._since_ns = now_ns
            return self._listening
        x, y, yaw = (self._pose or frames.latest.pose).inverse() @ frames.latest.pose
        self._pose, self._moved = frames.latest.pose, self._moved + math.hypot(x, y) + abs(yaw)
        waited_ns = now_ns - self._since_ns
        if self._listening:
            done = frames.comparisons > self._comparisons + DEBOUNCE or waited_ns > self.LISTEN_NS
            if done and not frames.differ:
                self._listening, self._since_ns, self._moved = False, now_ns, 0.0
        elif self._moved > self._travel or waited_ns > self.PAUSE_NS:
            if self._moved > self._travel:
                self._travel = min(2 * self._travel, self.MAX_TRAVEL)
            self._listening, self._since_ns, self._comparisons = True, now_ns, frames.comparisons
        return self._listening
