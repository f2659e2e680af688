import numpy as np
import pytest
import shapely

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_sim.bench import Bench
from qualia_sim.world import World
from support.floor_plans import floor
from support.planning import costmap_of, plan_path


@pytest.mark.parametrize("robot", [None, "turtlebot3_burger"])
def test_the_robot_keeps_off_a_foot_that_the_lidar_cannot_see(robot):
    settings, plan = load_settings(robot=robot), floor(5, 3.5, (2.5, 1.5, 2.54, 1.54), cell_m=0.02)
    world = World.from_settings(plan, 0, settings, Pose2(1.6, 1.5))
    bench, foot = (
        Bench(world, settings, DEFAULT_PRIOR.risk()),
        shapely.Point(2.52, 1.52).buffer(0.4),
    )
    bench.start(GotoRequest(x=1.8, y=0))
    while not bench.outcome:
        bench.tick()
        assert not foot.intersects(
            shapely.Polygon(world.truth.apply(Footprint(settings.robot).outline()))
        )
    assert bench.outcome.status == "completed"


def test_a_post_shuts_no_way():
    path = plan_path(costmap_of(floor(6, 1.3, (3, 0.6, 3.05, 0.65)), (1, 0.65)), (5, 0.65))
    assert path.length_m < 4.5


def test_what_stands_on_its_own_gets_no_wider_berth():
    legs = [(x, y, x + 0.05, y + 0.05) for x in (2, 2.4) for y in (2, 2.4)]
    costmap = costmap_of(floor(9, 5, *legs, (6, 2, 6.4, 2.4)), (1, 1))
    assert (costmap.cost[costmap.clearance_m > 0.55] == np.float32(1)).all()
