"""Turns readings into observations: the one path from a driver's messages to a clean scan.

A scan waits, in arrival order, for the lidar's mount and for odometry on both sides of its
stamp. Then it is cleaned and deskewed. Live nodes and offline mapping both come through here.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.deskew import Deskewer, Sweep
from qualia_core.sensors.no_return import NoReturnFilter
from qualia_core.sensors.odometry_buffer import OdometryBuffer
from qualia_core.sensors.plausibility import PlausibilityFilter
from qualia_core.sensors.readings import Odometry, RawScan, Reading
from qualia_core.sensors.scan_filter import ScanFilter, mirrored
from qualia_core.sensors.scans import Observation
from qualia_core.sensors.tf_tree import SensorExtrinsics, TransformTree
from qualia_core.settings import Settings

MAX_HELD_SCANS = 300
MAX_HOLD_NS = 5 * NS_PER_S  # for odometry; only the count limits the wait for a mount
LATE_NS = NS_PER_S
NEAR_NS = NS_PER_S // 2
EXTRAPOLATE_NS = NS_PER_S // 5
SKEW_SAMPLES = 9
MAX_LATENCY_NS = 3 * NS_PER_S  # stamps that stay further apart than this are from two clocks


@dataclass(frozen=True)
class _Held:
    raw: RawScan
    heard: Odometry | None
    """The last odometry to arrive between the scan before and this one."""


class ScanOdomSynchronizer:
    def __init__(self, settings: Settings, *, with_odometry: bool = True) -> None:
        self._with_odometry = with_odometry
        self._cleaner = ScanFilter(settings)
        self._misses = NoReturnFilter()
        self._screen = PlausibilityFilter()
        self._deskewer = Deskewer(settings.lidar)
        self._tree = TransformTree()
        self._trail = OdometryBuffer()
        self._held: deque[_Held] = deque()
        self._heard: Odometry | None = None
        self._lidar_frame: str | None = None
        self._skews_ns: deque[int] = deque(maxlen=SKEW_SAMPLES)
        self._clock_offset_ns = 0
        self.dropped: Counter[str] = Counter()
        """How many scans were given up, by reason."""
        self.impossible = self._screen.dropped
        """How many values of odometry or tf were dropped as impossible, by kind."""

    @property
    def odometry(self) -> Odometry | None:
        """The latest to arrive."""
        return self._trail.latest

    @property
    def base_frame(self) -> str:
        if odometry := self.odometry:
            return odometry.child_frame
        return self._tree.base_above(self._lidar_frame or "") or "base_link"

    @property
    def waiting_for(self) -> str | None:
        """What keeps scans back, beyond the usual moment's wait for the next odometry."""
        if self._lidar_frame is None:
            return None
        if self._with_odometry and not self.odometry:
            return "odometry"
        if self._mount(self._lidar_frame) is None:
            return f"transform {self.base_frame} → {self._lidar_frame}"
        return "odometry" if self._waited_ns() > LATE_NS else None

    @property
    def clock_skew_s(self) -> float:
        """How far odometry's stamps run ahead of the lidar's, judged by when both arrive."""
        skews_ns = sorted(self._skews_ns)
        return skews_ns[len(skews_ns) // 2] / NS_PER_S if skews_ns else 0.0

    @property
    def clocks_disagree(self) -> bool:
        """The skew is too great to be a delay, so it is taken off odometry's stamps."""
        return self._clock_offset_ns != 0

    @property
    def clock_offset_ns(self) -> int:
        """What is added to a scan's stamp to find its odometry."""
        return self._clock_offset_ns

    @property
    def sweep_order(self) -> str:
        """The order in which the lidar takes its beams, as set or as learned so far."""
        return self._deskewer.order

    def add(self, reading: Reading) -> list[Observation]:
        """Take a reading, in arrival order, and return the observations that it completes."""
        if isinstance(reading, RawScan):
            self._held.append(self._receive(reading))
        elif not isinstance(reading, Odometry):
            if self._screen.transform(reading):
                self._tree.add(reading)
        elif odometry := self._screen.odometry(reading):
            self._trail.add(odometry)
            self._heard = odometry
        return self._release(MAX_HELD_SCANS)

    def flush(self) -> list[Observation]:
        """Nothing more will come: make the best of the scans still held."""
        return self._release(0)

    def observe(self, readings: Iterable[Reading]) -> Iterator[Observation]:
        """Every observation in a whole log."""
        for reading in readings:
            yield from self.add(reading)
        yield from self.flush()

    def latest(self, raw: RawScan) -> Observation | None:
        """Take a scan that cannot wait, in place of `add`. None if it is of no use as yet."""
        held, mount, odometry = self._receive(raw), self._mount(raw.frame), self.odometry
        if mount is None or odometry is None:
            return None
        if fault := self._cleaner.fault(raw, mount):
            self.dropped[fault] += 1
            return None
        ahead_ns = raw.stamp_ns + self._clock_offset_ns - odometry.stamp_ns
        ahead_s = ahead_ns / NS_PER_S if 0 < ahead_ns < EXTRAPOLATE_NS else 0.0
        pose = self._pose_of(held) or odometry.pose @ odometry.velocity.over(ahead_s)
        return self._observe(raw, mount, pose)

    def _receive(self, raw: RawScan) -> _Held:
        self._lidar_frame = raw.frame
        held, self._heard = _Held(raw, self._heard), None
        if held.heard:
            self._compare_clocks(raw, held.heard)
        return held

    def _release(self, room: int) -> list[Observation]:
        observations = []
        while self._held:
            held, overdue = self._held[0], len(self._held) > room
            mount = self._mount(held.raw.frame)
            pose = self._pose_of(held) if mount else None
            if mount is None or (pose is None and self._with_odometry):
                if not (
                    overdue or self._overtaken() or (mount and self._waited_ns() > MAX_HOLD_NS)
                ):
                    break
                pose = self._guess_pose_of(held)
            self._held.popleft()
            if pose is None and self._with_odometry:
                self.dropped["no odometry"] += 1
            elif mount is None:
                self.dropped[f"no transform {self.base_frame} → {held.raw.frame}"] += 1
            elif fault := self._cleaner.fault(held.raw, mount):
                self.dropped[fault] += 1
            else:
                observations.append(self._observe(held.raw, mount, pose))
        return observations

    def _observe(self, raw: RawScan, mount: SensorExtrinsics, pose: Pose2 | None) -> Observation:
        scan = self._misses.judge(self._cleaner.clean(raw, mount), pose)
        if pose is not None:
            stamp_ns = raw.stamp_ns + self._clock_offset_ns
            start_ns, end_ns = self._deskewer.span_ns(raw)
            if start_ns < end_ns and (
                motion := self._trail.motion(stamp_ns + start_ns, stamp_ns + end_ns)
            ):
                sweep = Sweep(raw, scan, mirrored(raw.angle_increment, mount), pose, motion)
                scan = self._deskewer.deskew(sweep)
            self._trail.forget_all_but(stamp_ns, end_ns - start_ns)
        return Observation(scan, pose)

    def _mount(self, lidar_frame: str) -> SensorExtrinsics | None:
        mount = self._tree.mount(self.base_frame, lidar_frame)
        return mount if self._with_odometry else mount or SensorExtrinsics()

    def _pose_of(self, held: _Held) -> Pose2 | None:
        if not self._with_odometry:
            return None
        stamp_ns = held.raw.stamp_ns + self._clock_offset_ns
        if held.heard and held.heard.stamp_ns == stamp_ns:  # of repeated stamps, its own
            return held.heard.pose
        return self._trail.at(stamp_ns)

    def _guess_pose_of(self, held: _Held) -> Pose2 | None:
        near = self._trail.near(held.raw.stamp_ns + self._clock_offset_ns, NEAR_NS)
        return near or (held.heard.pose if held.heard else None)

    def _overtaken(self) -> bool:
        """A later scan is ready, so what the oldest waits for is not coming."""
        return len(self._held) > 1 and any(
            self._mount(later.raw.frame) and self._pose_of(later)
            for later in (self._held[1], self._held[-1])
        )

    def _waited_ns(self) -> int:
        return abs(self._held[-1].raw.stamp_ns - self._held[0].raw.stamp_ns) if self._held else 0

    def _compare_clocks(self, raw: RawScan, heard: Odometry) -> None:
        """A scan arrives as its sweep ends, so odometry that came with it tells the same time."""
        skews_ns = self._skews_ns
        skews_ns.append(heard.stamp_ns - raw.stamp_ns - self._deskewer.span_ns(raw)[1])
        if abs(skews_ns[-1]) < MAX_LATENCY_NS - NEAR_NS:
            self._clock_offset_ns = 0
        elif len(skews_ns) == SKEW_SAMPLES and max(skews_ns) - min(skews_ns) < NEAR_NS:
            # Steady, which a queue that is being worked off is not.
            skew_ns = round(self.clock_skew_s * NS_PER_S)
            known = abs(skew_ns - self._clock_offset_ns) < NEAR_NS // 4
            if abs(skew_ns) > MAX_LATENCY_NS and not known:
                self._clock_offset_ns = skew_ns
