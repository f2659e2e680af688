"""Trips with a navigator: on a perfect map, or through SLAM."""

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.navigator import Navigator
from qualia_sim.bench import Bench
from qualia_sim.world import World
from support.floor_plans import GuardedRobot, cells_of

PURE_PURSUIT = "qualia_runners.navigation.controllers.pure_pursuit.PurePursuitController"
ARRIVED, UNDER_WAY = None, "under way"


class Trip:
    """A navigator with a perfect map, behind the real guard."""

    def __init__(self, plan, start, goal, settings=None, **disturbances):
        self.robot = GuardedRobot(plan, start, settings, **disturbances)
        self.world = self.robot.world
        self.navigator = Navigator(self.robot.settings, DEFAULT_PRIOR.risk())
        self.navigator.planner.on_map(plan)
        self.requests, self.poses = [], []
        self.head_for(goal)

    def head_for(self, goal):
        pose = MapPose(**dict(zip(("x", "y", "yaw"), goal, strict=False)))
        self._moves = self.navigator.go_to(pose)

    def put(self, box, solid=True):
        self.world.walls.solid[cells_of(self.world.walls.plan, box)] = solid

    def run(self, seconds=120):
        """Returns `ARRIVED`, a failure, or `UNDER_WAY`."""
        robot, world = self.robot, self.world
        for _ in range(round(seconds * 10)):
            self.navigator.update(world.now_ns, robot.state)
            try:
                self.requests.append(next(self._moves))
            except StopIteration as end:
                return end.value
            robot.drive(self.requests[-1])
            self.poses.append(world.truth)
        return UNDER_WAY


def bench_in(plan, start, **settings):
    """The whole closed loop, with no map at first. The map's frame is `start`."""
    settings = Settings.model_validate(settings)
    world = World.from_settings(plan, 0, settings, Pose2(*start))
    return Bench(world, settings, DEFAULT_PRIOR.risk())
