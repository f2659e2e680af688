"""Planners, controllers, layers and mission kinds from a package outside the checkout."""

import subprocess
import sys

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.missions import Mission, MissionRequest
from qualia_core.settings import Settings, load_settings
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.missions.behaviors.goto import Goto
from qualia_runners.missions.kinds import MissionKinds, check_plugins
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.missions.waypoint_follower import WaypointFollower
from qualia_runners.navigation.interfaces import Controller, CostmapLayer, Failure, GlobalPlanner
from qualia_runners.navigation.navigator import Navigator
from qualia_runners.navigation.path import Path
from support.extending import write_example_package
from support.floor_plans import GuardedRobot, floor


class Dogleg(GlobalPlanner):
    def plan(self, costmap, start, goal):
        corner = start.x, goal.y
        legs = np.linspace(start[:2], corner, 20)[:-1], np.linspace(corner, (goal.x, goal.y), 20)
        return Path.through(np.vstack(legs))


class Eraser(CostmapLayer):
    def apply(self, costmap, request):
        costmap.grid.cells[:], costmap.lethal[:], costmap.cost[:] = FREE, False, -5


class Raises(Controller):
    def compute_velocity(self, request):
        return 1 / 0


class NotANumber(Controller):
    def compute_velocity(self, request):
        return Velocity(np.nan, 0.0)


@pytest.fixture
def ours(monkeypatch):
    """Makes this module's classes importable as `outside.NAME`, and gives settings."""
    monkeypatch.setitem(sys.modules, "outside", sys.modules[__name__])
    return lambda **navigation: Settings.model_validate({"navigation": navigation})


@pytest.fixture
def example(tmp_path, monkeypatch):
    settings = load_settings(write_example_package(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    yield settings
    for name in [name for name in sys.modules if name.partition(".")[0] == "my_robot"]:
        del sys.modules[name]


def run_mission(settings, site=None, **order):
    """Returns the last report, the poses and commands on the way, and the log."""
    plan, poses, commands, log = floor(8, 5), [], [], []
    robot = GuardedRobot(plan, (1, 1.5, 0))
    runner = MissionRunner(settings, log.append)
    runner.on_site(site or Site())
    runner.on_map(plan)
    order = MissionRequest(**order)
    runner.on_mission(Mission(id="m", kind=order.kind, status="running", order=order))
    while runner.is_ready and len(poses) < 1000:
        poses.append(robot.world.truth)
        commands.append(runner.step(robot.world.now_ns, robot.state))
        robot.drive(commands[-1])
    assert robot.world.collisions == 0
    return runner.report, np.array(poses), np.array(commands), log


def test_the_manuals_controller_layer_and_kind_work_together(example):
    site = Site(places={"desk": MapPose(x=7, y=1.5), "quiet corner": MapPose(x=4, y=1.5)})
    report, poses, commands, _ = run_mission(
        example, site, kind="look_around", place="desk", turns=2
    )
    assert (report.outcome, report.leg, report.progress) == ("completed", 2, 1)
    assert Pose2(*poses[-1]).distance_m(Pose2(7, 1.5)) < 0.15
    assert set(commands[poses[:, 0] < 6.8, 0]) - {0} == {0.25}
    assert np.hypot(*(poses[:, :2] - (4, 1.5)).T).min() > 0.85
    assert np.ptp(np.unwrap(poses[:, 2])) > 12


def test_the_planner_is_the_one_in_the_settings(ours):
    report, poses, *_ = run_mission(ours(planner="outside.Dogleg"), kind="goto", x=3, y=4)
    assert report.outcome == "completed"
    assert np.hypot(*(poses[:, :2] - (1, 4)).T).min() < 0.4


def test_no_layer_can_erase_a_zone(ours):
    navigator = Navigator(ours(layers=["outside.Eraser"]), BeliefRisk())
    navigator.planner.on_map(floor(8, 4, (2, 0, 2.2, 4)))
    navigator.pose = Pose2(1, 2)
    assert navigator.plan(MapPose(x=7, y=2)).result().path.length_m == pytest.approx(6, abs=0.1)
    corners = [MapPose(x=x, y=y) for x, y in ((4, -1), (4.2, -1), (4.2, 5), (4, 5))]
    navigator.planner.on_site(Site(zones={"across": Zone(rings=[corners])}))
    assert navigator.plan(MapPose(x=7, y=2)).result() is Failure.NO_PATH


@pytest.mark.parametrize(
    ("controller", "reason"), [("Raises", "ZeroDivisionError"), ("NotANumber", "finite Velocity")]
)
def test_an_error_in_a_plugin_fails_the_mission_at_rest(ours, controller, reason):
    settings = ours(controller=f"outside.{controller}")
    report, _, commands, log = run_mission(settings, kind="goto", x=3, y=4)
    assert (report.outcome, report.code, reason in report.reason) == ("failed", "exception", True)
    assert not commands.any()
    assert log[0].startswith("Traceback")


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("navigation", "controller", "nowhere.Thing", "No module named 'nowhere'"),
        ("navigation", "planner", "outside.Missing", "no attribute 'Missing'"),
        ("navigation", "planner", "outside.Raises", "not a subclass of GlobalPlanner"),
        ("navigation", "layers", ["outside.CostmapLayer"], "does not define apply"),
        ("missions", "behaviors", ["outside.Dogleg"], "not a subclass of Behavior"),
        ("missions", "behaviors", ["outside.Nameless"], "needs a request_model"),
        ("missions", "behaviors", ["outside.SecondGoto"], "repeats the kind 'goto'"),
    ],
)
def test_a_wrong_class_is_refused_by_name(ours, section, key, value, message):
    with pytest.raises(QualiaError, match=f"{section}.{key}: .*{message}"):
        check_plugins(Settings.model_validate({section: {key: value}}))


class Nameless(WaypointFollower):
    pass


class SecondGoto(Goto):
    pass


def test_a_kind_validates_its_own_fields(example):
    kinds = MissionKinds(example)
    assert kinds.validate(MissionRequest(kind="look_around", place="a")).title == "Look around"
    with pytest.raises(ValueError, match="turns"):
        kinds.validate(MissionRequest(kind="look_around", place="a", turns=0))
    with pytest.raises(ValueError, match=r"turn\n.*Extra inputs"):
        kinds.validate(MissionRequest(kind="look_around", place="a", turn=2))
    with pytest.raises(QualiaError, match="look_around takes no laps"):
        kinds.validate(MissionRequest(kind="look_around", place="a", laps=2))
    with pytest.raises(QualiaError, match=r"unknown kind 'look'; known: .*patrol.*look_around"):
        kinds.validate(MissionRequest(kind="look"))


def test_the_broker_and_the_agent_can_load_every_kind_without_numba():
    code = (
        "import sys; from qualia_core.settings import Settings;"
        "from qualia_runners.missions import kinds, queue; kinds.check_plugins(Settings());"
        "print({'numba', 'scipy', 'shapely'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
