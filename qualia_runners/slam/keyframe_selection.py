"""Says whether a scan would teach the map anything, so that only those that do are kept."""

from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.keyframes import GraphDiffer
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.pose_graph import PoseGraph

CELL_M = 0.1
UNSEEN_M2 = 0.005  # any at all: in a small room, slivers are the last percent of the floor
UNSEEN_WHILE_PARKED_M2 = 0.15  # noise alone uncovers a few cells
PARKED = 0.05  # metres plus radians since the last scan asked about
CHANGED_CELLS = 2


class KeyframeSelector:
    def __init__(self, graph: PoseGraph) -> None:
        self._graph = graph
        self._mapper = OccupancyMapper(CELL_M, slack_cells=1.0)
        self._courier = GraphDiffer()
        self._last_pose: Pose2 | None = None
        self._changed: set[tuple[int, int]] = set()

    def is_informative(self, scan: Scan, pose: Pose2) -> bool:
        """True for unseen space, and for a change that the last scan asked about saw as well.

        A door that has opened stays open from one view to the next. A passer-by moves on.
        """
        if update := self._courier.update(self._graph.scans, self._graph.poses):
            self._mapper.apply(update)
        unseen, changed = self._mapper.compare(scan, pose)
        lasting, self._changed = changed & self._changed, changed
        last, self._last_pose = self._last_pose, pose
        parked = last and last.distance_m(pose) + abs(wrap(pose.yaw - last.yaw)) < PARKED
        enough_m2 = UNSEEN_WHILE_PARKED_M2 if parked or not last else UNSEEN_M2
        return unseen * CELL_M**2 > enough_m2 or len(lasting) >= CHANGED_CELLS
