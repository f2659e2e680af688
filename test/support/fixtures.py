"""The fixtures that every test can use."""

import importlib.util
import os
from pathlib import Path
from unittest import mock

import pytest

from qualia_braid.belief.arena import ARENA_SIZE, Arena
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_ros.compile_messages import ros_environment
from support import ROOT
from support.live_stack import LiveStack


def pytest_configure(config):
    for marker in (
        "stack(settings=None, **options): the settings and `qualia up` options of a class's stack",
        "humble_executor: the nodes use Humble's executor, even where ROS has a faster one",
    ):
        config.addinivalue_line("markers", marker)


@pytest.fixture(scope="session")
def data():
    """The folder of reference logs, floor plans and connectome tables."""
    folder = Path(os.environ.get("QUALIA_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no reference data in {folder}: set QUALIA_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def ros():
    """An environment in which a child process can import rclpy and our messages."""
    if not importlib.util.find_spec("rclpy"):
        pytest.skip("needs ROS 2: rclpy is not installed")
    environment = ros_environment(print)
    return {name: value for name, value in environment.items() if not name.startswith("QUALIA_")}


@pytest.fixture(scope="class", autouse=True)
def _executor(request):
    """Applies the `humble_executor` marker of a class, or of a test outside a class."""
    if request.node.get_closest_marker("humble_executor"):
        with mock.patch.dict(request.getfixturevalue("ros"), _QUALIA_EXECUTOR="humble"):
            yield
    else:
        yield


@pytest.fixture(scope="class")
def unstarted_stack(request, tmp_path_factory, ros):
    """The stack that the `stack` marker describes, before a launcher starts it."""
    options = dict(request.node.get_closest_marker("stack").kwargs)
    settings = options.pop("settings", None)
    with LiveStack(tmp_path_factory.mktemp("stack"), ros, options, settings) as stack:
        yield stack


@pytest.fixture(scope="class")
def stack(unstarted_stack):
    """A starting stack that a class's tests share. `test_ros2_launch.py` overrides the launcher.

    Tests run in the order written, so those that shut the stack down must come last.
    """
    return unstarted_stack.up()


@pytest.fixture(scope="class")
def all_nodes_ok(stack):
    """Waits once for the class, so that a stack that cannot start costs only one timeout."""
    stack.until_ok()


@pytest.fixture(autouse=True)
def _stack_output(request):
    """Adds a shared stack's output so far to the report of each test that fails."""
    is_shared = "unstarted_stack" in request.fixturenames
    stack = request.getfixturevalue("unstarted_stack") if is_shared else None
    yield
    if stack:
        print(stack.output())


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
