"""The same scenarios under ROS's own `launch`, through `launch/stack.launch.py`."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from support import map_scenarios, model_scenarios  # noqa: F401 (they add to SCENARIOS)
from support.live_stack import LiveStack
from support.scenarios import SCENARIOS

LAUNCH_FILE = Path(__file__).parents[2] / "launch/stack.launch.py"

if "launch_pytest.plugin" in sys.modules:  # `./run test` never loads it
    import launch_pytest

    import launch

    @pytest.fixture(params=SCENARIOS)
    def scenario(request, tmp_path, ros):
        body, options, settings = request.param
        with LiveStack(tmp_path, ros, options, settings) as stack:
            screen = launch.logging.launch_config.get_screen_handler()
            with (
                stack.log.open("a") as log,
                mock.patch.dict(os.environ, stack.environment, clear=True),
            ):
                terminal = screen.setStream(log)
                yield body, stack
                screen.setStream(terminal)
            print(stack.output())

    @launch_pytest.fixture
    def description(scenario):
        _, stack = scenario
        arguments = {name: str(value) for name, value in stack.options.items()}
        arguments["params_file"] = arguments.pop("config")
        source = launch.launch_description_sources.PythonLaunchDescriptionSource(str(LAUNCH_FILE))
        included = launch.actions.IncludeLaunchDescription(
            source, launch_arguments=arguments.items()
        )
        return launch.LaunchDescription([included])

    @pytest.mark.launch(fixture=description)
    def test_the_stack(scenario):
        body, stack = scenario
        steps = body(stack)
        yield next(steps)
        stack.assert_left_nothing()
        next(steps, None)

else:

    def test_the_stack():
        pytest.skip("needs launch_pytest: run `colcon test` in a ROS 2 install")
