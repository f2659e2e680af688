"""The default robot's costmap and global planner."""

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import PlanRequest
from qualia_runners.navigation.planner_server import PlannerServer, Situation
from qualia_runners.navigation.planners.dijkstra import DijkstraPlanner, ShortestPathTree
from qualia_runners.navigation.plugins import load_layers

OFF = BeliefRisk()


def costmap_of(grid, start, risk=OFF, **fields):
    request = PlanRequest(grid, Pose2(*start), Footprint(Robot()), risk, **fields)
    return Costmap(request, load_layers(Settings()))


def tree_from(grid, start, risk=OFF):
    return ShortestPathTree(costmap_of(grid, start, risk), Pose2(*start))


def plan_path(costmap, goal, yaw=None):
    goal = MapPose(x=float(goal[0]), y=float(goal[1]), yaw=yaw)
    return DijkstraPlanner(Settings()).plan(costmap, costmap.request.start, goal)


def zone(left, bottom, right, top):
    corners = (left, bottom), (right, bottom), (right, top), (left, top)
    return Zone(rings=[[MapPose(x=x, y=y) for x, y in corners]])


def server_of(grid, *, grows=False, zones=None, settings=None):
    server = PlannerServer(settings or Settings())
    server.on_site(Site(zones=zones or {}))
    server.on_map(grid, grows=grows)
    return server


def plan_with(server, start, goal, **fields):
    situation = Situation(Pose2(*start), OFF, **fields)
    return server.plan(situation, MapPose(x=float(goal[0]), y=float(goal[1]))).result()
