"""What the planner takes a goal and a way to be. The mission broker checks requests by the same."""

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Velocity

MARGIN_M = 0.07  # the least that a path leaves beside a disc
POLYGON_MARGIN_M = 0.02  # no planner takes a polygon nearer than this to a lethal cell's centre
GOAL_TOLERANCE_M = 0.3  # a path may end this far from its goal, along either axis
PASSED_M = 0.37  # a waypoint on the way is passed at this distance
ONTO_FLOOR_M = 0.4  # a robot that is too near a wall may move this far, and its half width, to fit
MAX_BEYOND_MAP_M = 500.0  # a goal further than this outside the map is a mistake
SLOWEST = Velocity(0.06, 0.25)  # just past the dead band of a cheap base


def least_clearance_m(footprint: Footprint) -> float:
    """The robot cannot pass where there is less in the middle of the way."""
    return footprint.width_m / 2 + (MARGIN_M if footprint.is_disc else POLYGON_MARGIN_M)
