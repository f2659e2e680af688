"""The same tests under ROS's own `launch`, through `launch/stack.launch.py`.

pytest collects the imported classes here too, where they get this file's `stack` fixture.
"""

# ruff: noqa: F401

import os
import sys
import threading
from functools import cache
from unittest import mock

import psutil
import pytest

from support import ROOT
from support.waiting import until

LAUNCH_FILE = ROOT / "launch/stack.launch.py"

if "launch_pytest.plugin" in sys.modules:  # `./run test` never loads it
    import launch_pytest
    import launch_ros.actions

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

    def include(options):
        arguments = {name: str(value) for name, value in options.items()}
        arguments["params_file"] = arguments.pop("config")
        source = launch.launch_description_sources.PythonLaunchDescriptionSource(str(LAUNCH_FILE))
        return launch.actions.IncludeLaunchDescription(source, launch_arguments=arguments.items())

    def bring_up(stack):
        """A robot's own launch file, with arguments and parameters for other nodes too."""
        shared = stack.log.with_name("shared.yaml")
        shared.write_text(
            "/**: {ros__parameters: {baud: 9600, lidar.blind_sectors_deg: [170, 190.5]}}\n"
            "/fleet/left/drive: {ros__parameters: {robot.radius_m: 0.31}}\n"
            "amcl: {ros__parameters: {alpha1: 0.2}}\n"
        )
        ros = launch_ros.actions

        def check_for_leaks(context):
            assert "speed" not in context.launch_configurations

        group = [
            ros.PushRosNamespace("fleet/left"),
            ros.SetRemap("scan", "front/scan"),
            ros.SetRemap("diagnostics", "/diagnostics"),
            ros.SetParametersFromFile(str(shared)),
            ros.SetParameter("robot.max_speed_mps", 0.21),
            ros.SetParameter("autostart", True),
            include(stack.options),
            launch.actions.OpaqueFunction(function=check_for_leaks),
            ros.SetRemap("diagnostics", "/too_late"),
        ]
        return [launch.actions.GroupAction(group), ros.PushRosNamespace("elsewhere")]

    @launch_pytest.fixture(scope="class")
    def description(request, unstarted_stack, launch_environment):
        if request.cls is TestIncluded:
            return launch.LaunchDescription(bring_up(unstarted_stack))
        return launch.LaunchDescription([include(unstarted_stack.options)])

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

    @pytest.mark.stack(only="agent,drive", namespace="left", log_level="debug")
    class TestIncluded:
        def test_the_group_gives_the_settings(self, stack):
            settings = stack.run.settings
            assert (settings.ros.namespace, settings.ros.scan_topic) == (
                "/fleet/left",
                "front/scan",
            )
            assert (settings.robot.radius_m, settings.robot.max_speed_mps) == (0.31, 0.21)
            assert settings.lidar.blind_sectors_deg == (170, 190.5)

        def test_a_restart_keeps_the_scope_of_the_group(self, stack):
            stack.until_ok("watchdog")
            before = psutil.Process(stack.run.pid_of("watchdog")).cmdline()
            assert {"__ns:=/fleet/left", "diagnostics:=/diagnostics"} <= set(before)
            stack.kill("watchdog")
            pid = stack.run.pid_of("watchdog")
            assert psutil.Process(pid).cmdline() == before
            until(lambda: stack.health("watchdog")["pid"] == pid, "its health, on the new topic")

        def test_the_stack_shuts_down_cleanly(self, stack):
            stack.shut_down()
            assert "nodes with the name" not in stack.output()

else:

    def test_the_stack():
        pytest.skip("needs launch_pytest: run `colcon test` in a ROS 2 install")
