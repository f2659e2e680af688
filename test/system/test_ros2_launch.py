"""The same tests under ROS's own `launch`, through `launch/stack.launch.py`.

pytest collects the imported classes here too, where they get this file's `stack` fixture.
"""

# ruff: noqa: F401

import os
import sys
import threading
from functools import cache
from unittest import mock

import pytest

from support import ROOT

LAUNCH_FILE = ROOT / "launch/stack.launch.py"

if "launch_pytest.plugin" in sys.modules:  # `./run test` never loads it
    import launch_pytest

    import launch
    from system.test_ambiguous_map import TestAmbiguousMap
    from system.test_base_without_timeout import TestBaseWithoutTimeout
    from system.test_belief_pace import TestBeliefPace
    from system.test_exploration import TestExploration
    from system.test_guard_inputs import TestGuardInputs
    from system.test_missions import TestMissions
    from system.test_model_lifecycle import TestModelLifecycle
    from system.test_node_restarts import TestNodeRestarts
    from system.test_operator_controls import TestOperatorControls
    from system.test_wire_contract import TestWireContract

    @launch_pytest.fixture(scope="class")
    def description(unstarted_stack, launch_environment):
        arguments = {name: str(value) for name, value in unstarted_stack.options.items()}
        arguments["params_file"] = arguments.pop("config")
        source = launch.launch_description_sources.PythonLaunchDescriptionSource(str(LAUNCH_FILE))
        included = launch.actions.IncludeLaunchDescription(
            source, launch_arguments=arguments.items()
        )
        return launch.LaunchDescription([included])

    @pytest.fixture(scope="class")
    def launch_environment(unstarted_stack):
        """`launch` runs in this process, which needs the stack's environment and log file."""
        screen = launch.logging.launch_config.get_screen_handler()
        with (
            unstarted_stack.log.open("a") as log,
            mock.patch.dict(os.environ, unstarted_stack.environment, clear=True),
        ):
            terminal = screen.setStream(log)
            yield
            screen.setStream(terminal)

    @pytest.fixture(scope="class")
    def stack(unstarted_stack, description, launch_service, event_loop):
        """Runs the launch service in a thread, so that fixtures too can wait for the nodes."""
        thread, task = threading.Thread(target=event_loop.run_forever), launch_service.task

        @cache
        def interrupt():
            event_loop.call_soon_threadsafe(event_loop.stop)
            thread.join()  # only the main thread can remove the service's signal handlers
            launch_service.shutdown(force_sync=True)
            return event_loop.run_until_complete(task)

        thread.start()
        unstarted_stack.interrupt = interrupt
        yield unstarted_stack
        interrupt()

else:

    def test_the_stack():
        pytest.skip("needs launch_pytest: run `colcon test` in a ROS 2 install")
