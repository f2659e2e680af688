"""What the runner keeps between maps and missions, and what it must not."""

import gc
import time
import weakref

import pytest

from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.missions import Mission, MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.navigation.routing import chunks
from support.floor_plans import GuardedRobot, floor
from support.planning import zone


@pytest.fixture
def runner():
    runner = MissionRunner(Settings(), pytest.fail)
    runner.on_site(Site(zones={"corner": zone(0, 4, 0.5, 5)}))
    gc.disable()  # a live node may go for hours with no full collection
    yield runner
    gc.enable()


def set_off(runner, robot, name, **order):
    """Start a mission, and step until its first plan is being followed."""
    order, deadline_s = MissionRequest(**order), time.monotonic() + 120
    runner.on_mission(Mission(id=name, kind=order.kind, status="running", order=order))
    while not any(runner.step(robot.world.now_ns, robot.state)):
        assert not runner.report.outcome
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


def send(runner, plan):
    """Returns a weak reference to the cells that were sent."""
    cells = plan.cells.copy()
    cells[:, 140:] = UNKNOWN
    runner.on_map(Grid(cells, plan.resolution_m, plan.origin), grows=True)
    return weakref.ref(cells)


@pytest.mark.parametrize("order", [{"kind": "goto", "x": 5, "y": 2}, {"kind": "explore"}])
@pytest.mark.parametrize("is_displaced", [False, True])
def test_a_new_map_frees_the_last(runner, order, is_displaced):
    plan = floor(12, 5)
    robot, last = GuardedRobot(plan, (1, 2, 0)), send(runner, plan)
    set_off(runner, robot, "first", **order)
    if is_displaced:
        set_off(runner, robot, "second", **order)
    send(runner, plan)
    assert runner.path
    assert last() is None


def test_the_coarse_graph_is_kept_between_missions(runner, monkeypatch):
    plan, built, build = floor(100, 24), [], chunks._build
    monkeypatch.setattr(chunks, "_build", lambda *given: built.append(1) or build(*given))
    robot = GuardedRobot(plan, (2, 2, 0))
    runner.on_map(plan)
    set_off(runner, robot, "first", kind="goto", x=98, y=20)
    first, built[:] = len(built), []
    set_off(runner, robot, "second", kind="goto", x=98, y=20)
    assert first >= 16
    assert len(built) <= first / 4  # those round the robot, where its scan counts
