"""Each test starts a process, since other tests have compiled kernels in this one."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.grid import UNKNOWN
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import MissionRequest
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.missions.warm_up import PURE_PURSUIT, warm_up
from qualia_runners.navigation.planner_server import Situation
from qualia_runners.navigation.queries import PlanningQueries, Scene
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker
from support.floor_plans import GuardedRobot, floor
from support.planning import zone

pytestmark = pytest.mark.slow

ROBOTS = {
    "disc": {},
    "polygon": {
        "robot": {"footprint": [0.25, 0.2, -0.25, 0.2, -0.25, -0.2, 0.25, -0.2]},
        "sim_lidar": {"view_deg": 270},
        "navigation": {"controller": PURE_PURSUIT},
    },
}
ONE_KERNEL = """
from qualia_core.jit import kernel, load_kernels
@kernel
def double(x):
    return 2 * x
load_kernels(lambda: double(1))
print(len(double.stats.cache_hits))
"""


def output_of(*arguments, **variables):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    return subprocess.check_output([sys.executable, *arguments], env=variables, text=True)


def signatures():
    return {
        f"{each.__module__}.{each.__name__}{signature}"
        for name, module in sys.modules.items()
        if name.startswith("qualia_runners")
        for each in vars(module).values()
        if isinstance(each, Dispatcher)
        for signature in each.signatures
    }


def drive(settings, width_m, steps, **order):
    """Among people and past a zone, on a map that at first shows only the first 5 m."""
    plan = floor(width_m, 5, (3, 0, 3.2, 1.6), (3, 2.4, 3.2, 5))
    robot, tracker = GuardedRobot(plan, (2, 2, 0), settings, people=True), MovingObstacleTracker()
    executor = MissionExecutor(settings, DEFAULT_PRIOR.risk(), MissionRequest(**order))
    executor.on_site(Site(zones={"corner": zone(4, 3, 5, 5)}))
    for step in range(steps):
        if step % 20 == 0:
            cells = plan.cells.copy()
            cells[:, 100 + step :] = UNKNOWN
            executor.navigator.planner.on_map(replace(plan, cells=cells), grows=True)
        tracker.update(Observation(robot.scan, robot.world.truth))
        state = replace(robot.state, moving=tracker.obstacles(Pose2()))
        robot.drive(executor.step(robot.world.now_ns, state))
    assert robot.world.distance_m > 0.5


def ask(settings):
    queries, situation = PlanningQueries(settings), Situation(Pose2(2, 2), DEFAULT_PRIOR.risk())
    scene = Scene(floor(90, 12), False, Site(zones={"corner": zone(4, 3, 5, 5)}), situation)
    poses = queries.plan(scene, [MapPose(x=3, y=2), MapPose(x=60, y=6)], Pose2(1, 1)).result()
    assert isinstance(poses, np.ndarray)
    queries.smooth(scene, poses).result()
    queries.costmap(scene, 50).result()
    queries.frontiers(scene, 50).result()


def print_late_kernels(settings):
    warm_up(settings)
    before = signatures()
    assert before
    drive(settings, 8, 100, kind="goto", x=4, y=1.5, yaw=3)
    drive(settings, 8, 50, kind="explore")
    drive(settings, 8, 40, kind="goto", x=200, y=30)
    drive(settings, 8, 40, kind="goto_through", waypoints=[[3, 2], [4, 1.5], [4.5, 1]])
    drive(settings, 8, 40, kind="follow_path", points=[[2, 2], [4, 2], [3, 2]])
    drive(settings, 8, 40, kind="drive_on_heading", distance_m=1, speed_mps=0.4)
    drive(settings, 8, 70, kind="cover")
    ask(settings)
    print(*sorted(signatures() - before), sep="\n", end="")


@pytest.mark.parametrize("robot", ROBOTS)
def test_no_mission_needs_a_kernel_that_warming_up_left_out(robot):
    assert output_of(__file__, robot) == ""


def test_a_kernel_that_is_not_cached_is_compiled_by_another_process(tmp_path):
    (script := tmp_path / "one_kernel.py").write_text(ONE_KERNEL)
    assert output_of(script, NUMBA_CACHE_DIR=str(tmp_path)) == "1\n"


if __name__ == "__main__":
    print_late_kernels(Settings.model_validate(ROBOTS[sys.argv[1]]))
