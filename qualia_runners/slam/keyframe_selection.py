"""Keyframe selection in mapped areas: keep a scan only if it would change the occupancy grid."""

from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.keyframes import GraphDiffer
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.pose_graph import PoseGraph

CELL_M = 0.1
MIN_UNKNOWN_M2 = 0.005  # one cell: in a small room, such slivers are the last percent of the floor
MIN_UNKNOWN_PARKED_M2 = 0.15  # noise alone uncovers a few cells
PARKED = 0.05  # metres plus radians since the last scan that was checked
MIN_CHANGED_CELLS = 2


class KeyframeSelector:
    def __init__(self, graph: PoseGraph) -> None:
        self._graph = graph
        self._mapper = OccupancyMapper(CELL_M, tolerance_cells=1.0, erases_ghosts=False)
        self._differ = GraphDiffer()
        self._last_pose: Pose2 | None = None
        self._changed: set[tuple[int, int]] = set()

    def is_informative(self, scan: Scan, pose: Pose2) -> bool:
        """True if the scan covers unknown space, or shows a change that the last one also showed.

        An opened door persists from one scan to the next, and a passing person does not.
        """
        if update := self._differ.update(self._graph.scans, self._graph.poses):
            self._mapper.apply(update)
        unknown, changed = self._mapper.compare(scan, pose)
        persistent, self._changed = changed & self._changed, changed
        last, self._last_pose = self._last_pose, pose
        parked = last and last.distance_m(pose) + abs(wrap(pose.yaw - last.yaw)) < PARKED
        min_m2 = MIN_UNKNOWN_PARKED_M2 if parked or not last else MIN_UNKNOWN_M2
        return unknown * CELL_M**2 > min_m2 or len(persistent) >= MIN_CHANGED_CELLS
