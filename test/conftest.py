import importlib.util
import os
import platform
from pathlib import Path

import hypothesis
import pytest

from qualia_braid.belief.arena import ARENA_SIZE, Arena
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_ros.build_messages import ros_environment

pytest.register_assert_rewrite("support")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # Humble always checks the types of a message's fields

ON_HUMBLES_EXECUTOR = (
    "carries_on_whichever_node_is_killed",
    "obeys_the_operator_in_a_namespace",
    "stops_a_stubborn_base",
    "a_cut_link_stops_the_robot",
    "a_deaf_recorder_is_restarted",
    "takes_missions_until_it_is_kidnapped",
)
"""Parts of the names of the live tests that use it on any ROS. The rest use the ROS's own best."""


@pytest.fixture(scope="session")
def data():
    """The folder of reference logs, floor plans and connectome tables."""
    folder = Path(os.environ.get("QUALIA_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no reference data in {folder}: set QUALIA_DATA")
    return folder.resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """`./run test` has two lanes, so that only one test at a time runs live nodes."""
    if config.getoption("--no-skips") and config.args == config.getini("testpaths"):
        lost = [part for part in ON_HUMBLES_EXECUTOR if not any(part in i.name for i in items)]
        assert not lost, f"ON_HUMBLES_EXECUTOR names no test with {lost}"
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(
                pytest.mark.xdist_group("live" if "ros" in item.fixturenames else "cores")
            )


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("--no-skips") and not _beyond_ci(report):
        report.outcome = "failed"
        report.longrepr = f"skipped, which --no-skips forbids: {report.longrepr[2]}"


def _beyond_ci(report):
    """What no package registry can supply."""
    reason = report.longrepr[2]
    no_wheels = "needs ROS 2" in reason and platform.machine() != "x86_64"
    return no_wheels or "no reference data" in reason or "needs launch_pytest" in reason


@pytest.fixture(scope="session")
def ros():
    """An environment in which a child process can import rclpy and our messages."""
    if not importlib.util.find_spec("rclpy"):
        pytest.skip("needs ROS 2: rclpy is not installed")
    environment = ros_environment(print)
    return {name: value for name, value in environment.items() if not name.startswith("QUALIA_")}


@pytest.fixture(autouse=True)
def _executor(request, monkeypatch):
    if "ros" in request.fixturenames and any(p in request.node.name for p in ON_HUMBLES_EXECUTOR):
        monkeypatch.setitem(request.getfixturevalue("ros"), "_QUALIA_EXECUTOR", "humble")


@pytest.fixture
def run(tmp_path):
    """A saved run with no processes."""
    run = Run(
        id=Run.new_id(),
        home=Home(tmp_path / "home"),
        settings=Settings(),
        nodes=("agent", "pose"),
        source="robot",
        source_path=None,
        has_odometry=True,
        speed=1,
        seed=0,
        shm_name="unused",
        launcher_pid=os.getpid(),
    )
    run.save()
    return run


@pytest.fixture
def arena():
    return Arena(memoryview(bytearray(ARENA_SIZE)))
