import numpy as np
import pytest

from qualia_core.geometry.grid import OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import save_map
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_core.state.site import MapPose
from qualia_sim.planning_delay import DelayedExecutor
from qualia_sim.stack import SimulatedStack
from qualia_sim.world import World

START = Pose2(1.0, 1.0, 0.0)


@pytest.fixture
def boot(tmp_path):
    cells = np.full((60, 100), OCCUPIED, np.int8)
    cells[2:-2, 2:-2] = 0
    cells[40:, 70:] = OCCUPIED
    grid = Grid(cells, 0.05, (0.0, 0.0))
    save_map(tmp_path / "map", grid)
    world = World.from_settings(grid, 1, Settings(), START)

    def boot():
        given = world, Settings(), Home(tmp_path / "home"), tmp_path / "map" / "map.yaml"
        return SimulatedStack(*given, initial_pose=MapPose(**START._asdict()))

    return boot


def test_a_mission_takes_the_robot_to_its_goal(boot):
    stack = boot()
    mission = stack.submit(MissionRequest(kind="goto", x=2.0, y=1.2))
    for _ in range(400):
        if stack.queue.missions:
            stack.tick()
    assert stack.queue.find(mission).status == "completed"
    assert stack.world.truth.distance_m(Pose2(2.0, 1.2)) < 0.25
    assert stack.site.site.home.errors(START)[0] < 0.05


def test_a_place_outlasts_a_power_cut(boot):
    stack = boot()
    stack.site.edit("places", "desk", '{"x": 2.0, "y": 1.0}')
    stack.cut_power()
    assert boot().site.site.places["desk"].x == 2.0


def test_a_stop_pauses_the_mission_and_halts_the_robot(boot):
    stack = boot()
    mission = stack.submit(MissionRequest(kind="goto", x=3.0, y=1.0))
    while stack.world.distance_m < 0.2:
        stack.tick()
    stack.stop("a test")
    for _ in range(40):
        stack.tick()
    assert stack.queue.find(mission).status == "paused"
    assert stack.is_parked


def test_the_robot_stands_still_while_a_slow_planner_works(boot):
    stack = boot()
    stack.runner.planning_thread = DelayedExecutor(lambda: stack.world.now_ns, 0.5)
    stack.submit(MissionRequest(kind="goto", x=3.0, y=1.0))
    while not stack.world.distance_m:
        stack.tick()
    assert 1.0 < stack.queue.missions[0].elapsed_s < 2.5
