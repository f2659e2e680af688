"""ROS 1 and ROS 2 bags."""

import heapq
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.logs.bag_index import MAP_FRAME, BagEdge, BagIndex, choose_topic, in_namespace_of
from qualia_core.logs.base import NO_ODOMETRY, Log
from qualia_core.logs.containers import BagRecord, read_records
from qualia_core.logs.decoding import decode, type_of
from qualia_core.sensors.readings import Odometry, Reading, Transform
from qualia_core.sensors.tf_tree import TransformTree


class BagLog(Log):
    """Read twice: on opening, to choose the topics and find the lidar's mount, then for readings.

    Transforms that never change are yielded first, as static, so no scan is lost waiting for one.
    """

    def __init__(
        self, path: Path, files: list[Path], scan_topic: str | None, odom_topic: str | None
    ) -> None:
        super().__init__()
        self._files = files
        self._index = index = BagIndex.of(self._records())
        if not index.scans:
            others = ", ".join(sorted(index.counts)[:20]) or "none"
            why = "".join(f"; {warning}" for warning in self.warnings)
            raise QualiaError(f"{path} holds no LaserScan messages (its topics: {others}){why}")
        self._scan_topic = choose_topic(index.scans, scan_topic, "scan", "scan")
        self._note_choice("scans", self._scan_topic, index.scans)
        self._lidar_frame = index.scans[self._scan_topic].frame

        self._edges = index.edges_for(self._scan_topic)
        self._tree = TransformTree(edge.transform for edge in self._edges)
        self._odom_topic: str | None = None
        self._odom_edge: BagEdge | None = None
        odometry = self._choose_odometry(odom_topic)
        self.has_odometry = odometry is not None
        self._fixed, self._joints = self._find_mount(odometry)

    def readings(self) -> Iterator[Reading]:
        yield from self._fixed
        yield from (joint.transform for joint in self._joints)
        edges = [*self._joints, self._odom_edge] if self._odom_edge else self._joints
        followed = {(e.topic, e.transform.frame, e.transform.child_frame): e for e in edges}
        topics = {self._scan_topic, self._odom_topic, *(edge.topic for edge in edges)}
        counts = {topic: count for topic, count in self._index.counts.items() if topic in topics}
        total, damaged = sum(counts.values()), 0
        for done, record in enumerate(self._interleaved(counts), start=1):
            self.progress = min(done / total, 1.0)
            readings = decode(record)
            damaged += readings is None
            for reading in readings or ():
                if not isinstance(reading, Transform):
                    yield reading
                elif edge := followed.get((record.topic.name, reading.frame, reading.child_frame)):
                    yield _odometry_from(reading) if edge is self._odom_edge else reading
        if damaged:
            self.warn(f"skipped {damaged} damaged messages")

    def _records(self) -> Iterator[BagRecord]:
        for file in self._files:
            yield from read_records(file, self.warn)

    def _interleaved(self, topics: Collection[str]) -> Iterator[BagRecord]:
        """In file order, which a clock step cannot change. By time if written topic by topic."""

        def records_on(names: Collection[str]) -> Iterator[BagRecord]:
            return (r for r in self._records() if r.topic.name in names and type_of(r.topic))

        firsts, lasts = zip(*(self._index.positions[topic] for topic in topics), strict=True)
        if max(firsts) <= min(lasts):
            return records_on(topics)
        return heapq.merge(*(records_on([topic]) for topic in topics), key=lambda r: r.logged_ns)

    def _choose_odometry(self, requested: str | None) -> Odometry | None:
        """Choose the source of odometry, and return its first reading."""
        found = self._index.odometry
        # Odometry in the map's frame is the output of another localizer.
        wheels = [topic for topic in found if found[topic].frame != MAP_FRAME]
        from_tf = requested is not None and requested.strip("/") == "tf"
        if requested != NO_ODOMETRY:
            if not from_tf and (requested or wheels):
                candidates = found if requested else in_namespace_of(self._scan_topic, wheels)
                self._odom_topic = choose_topic(candidates, requested, "odom", "odometry")
                self._note_choice("odometry", self._odom_topic, found)
                return found[self._odom_topic]
            if edge := self._find_odometry_edge():
                self._odom_edge, first = edge, _odometry_from(edge.transform)
                frames = f"{first.frame} → {first.child_frame}"
                self.notes.append(f"odometry from {edge.topic}: {frames}")
                return first
            if from_tf:
                raise QualiaError("the log's tf holds no odometry for this lidar")
        self.notes.append("no odometry: using scans alone")
        return None

    def _find_odometry_edge(self) -> BagEdge | None:
        """The edge under a frame called odom, or else the lowest that translates the lidar."""
        ancestors = self._tree.ancestors(self._lidar_frame)
        moving = [e for e in self._edges if e.changes and e.transform.frame != MAP_FRAME]
        above = [e for frame in ancestors for e in moving if e.transform.child_frame == frame]
        for edge in above:
            if "odom" in edge.transform.frame:
                return edge
        unattached = [edge for edge in moving if "odom" in edge.transform.frame]
        if len(unattached) == 1:
            return unattached[0]
        return next((edge for edge in above if edge.translates), None)

    def _find_mount(self, odometry: Odometry | None) -> tuple[list[Transform], list[BagEdge]]:
        """The robot's fixed transforms, and the moving edges between its base and its lidar."""
        lidar = self._lidar_frame
        base = odometry.child_frame if odometry else self._tree.base_above(lidar) or "base_link"
        # Transforms that place the robot in the world are not part of its body.
        world = {MAP_FRAME, odometry.frame if odometry else "odom"}
        body = [e for e in self._edges if not world & {e.transform.frame, e.transform.child_frame}]
        fixed = [replace(edge.transform, static=True) for edge in body if not edge.changes]
        tree = TransformTree(edge.transform for edge in body)
        if route := tree.route(base, lidar):
            self.notes.append(f"{lidar} is mounted on {base} {tree.mount(base, lidar)}")
            return fixed, [e for e in body if e.changes and e.transform in route[0] + route[1]]

        top = TransformTree(fixed).ancestors(lidar)[-1]
        if odometry:
            self.warn(f"no transform {base} → {top}: assuming {top} is centred and faces ahead")
        stamp_ns = self._index.scans[self._scan_topic].stamp_ns
        return [*fixed, Transform.planar(stamp_ns, base, top, Pose2(), static=True)], []

    def _note_choice(self, what: str, topic: str, topics: Collection[str]) -> None:
        others = ", ".join(sorted(set(topics) - {topic}))
        self.notes.append(f"{what} from {topic}" + (f", not from {others}" if others else ""))


def _odometry_from(edge: Transform) -> Odometry:
    return Odometry(edge.stamp_ns, edge.frame, edge.child_frame, edge.planar_pose, Velocity())
