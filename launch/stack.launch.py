"""`ros2 launch qualia stack.launch.py`: the nodes of `qualia up`, from the same description."""

import atexit
import os
import shutil
import signal
import time
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.event_handlers import OnShutdown
from launch.events import IncludeLaunchDescription
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.utilities import prefix_namespace

from launch import LaunchDescription
from qualia_bringup.liveness import POLL_S, LivenessMonitor
from qualia_bringup.node_table import Backoff
from qualia_bringup.stack import STOP_TIMEOUT_S, Request, node_command, open_run
from qualia_core.settings.load import load_settings, read_shared_parameters
from qualia_core.settings.parameter_file import absolute

RVIZ_CONFIG = Path(__file__).parents[1] / "config/qualia.rviz"
ARGUMENTS = {
    "sim": ("false", "Drive a simulated robot"),
    "plan": ("", "The floor plan to simulate; by default a generated building"),
    "play": ("", "A log to replay"),
    "map": ("", "Start in a saved map's name, a map folder or a map.yaml"),
    "extend": ("false", "Continue mapping in that map"),
    "initial_pose": ("", "Roughly where the robot is in that map: X,Y,YAW, a place or a dock"),
    "speed": ("1.0", "The top speed, in multiples of real time"),
    "seed": ("0", "Picks the generated building, the start and the noise"),
    "until_done": ("false", "Shut down when the log or the exploration ends"),
    "only": ("", "Start only these nodes, listed with commas"),
    "without": ("", "Leave these nodes out"),
    "home": ("", "Where state is kept: QUALIA_HOME or ~/.qualia, or sim/ in that if simulated"),
    "port": ("", "The agent's HTTP port; 8080 by default"),
    "listen": ("", "Serve the network too, by TLS: HOST, or HOST:PORT (8443)"),
    "robot": ("", "A known robot's profile, such as turtlebot4; params_file overrides it"),
    "params_file": ("", "Settings, as in config/qualia.yaml"),
    "namespace": ("", "The ROS namespace of every node and topic, within any enclosing one"),
    "use_sim_time": ("", "Follow another simulator's /clock"),
    "log_level": ("", "The nodes' log level: debug, info, warn, error or fatal"),
    "rviz": ("false", "Open RViz on the stack"),
}


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    # The group keeps our defaults out of the launch file that includes this one.
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=_start)])])


def _argument(context, name, kind=str):
    """An empty value is the default, so that an including file can mask an argument of its own."""
    text = context.launch_configurations[name] or ARGUMENTS[name][0]
    try:
        return kind(text) if text else None
    except ValueError:
        raise ValueError(
            f"{name}:={text} is not valid for Qualia ({ARGUMENTS[name][1]}). If it is meant for "
            f"the including launch file, pass Qualia an empty {name}"
        ) from None


def _request(context) -> Request:
    given = partial(_argument, context)
    robot, config = given("robot"), given("params_file", _path)
    namespace = _namespace(context.launch_configurations.get("ros_namespace"), given("namespace"))
    remappings = context.launch_configurations.get("ros_remaps", ())
    return Request(
        sim=given("sim", _boolean),
        plan=given("plan", _path),
        play=given("play", _path),
        saved_map=given("map"),
        extend=given("extend", _boolean),
        initial_pose=given("initial_pose"),
        speed=given("speed", float),
        seed=given("seed", int),
        until_done=given("until_done", _boolean),
        only=given("only") or "",
        without=given("without") or "",
        home=given("home", _path),
        port=given("port", int),
        listen=given("listen"),
        robot=robot,
        config=config,
        namespace=namespace,
        use_sim_time=given("use_sim_time", _boolean),
        log_level=given("log_level") or "",
        ros_arguments=["--ros-args", *(w for a, b in remappings for w in ("-r", f"{a}:={b}"))],
        parameters=read_shared_parameters(
            _enclosing_parameters(context),
            namespace or load_settings(config, robot=robot).ros.namespace,
        ),
    )


def _path(text) -> Path:
    """A shell leaves the tilde in `name:=~/file` alone."""
    return Path(text).expanduser()


def _boolean(text) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "1")


def _namespace(enclosing, given):
    """An including file often both pushes its `namespace` argument and passes it on."""
    if enclosing in (None, "/"):
        return given
    if enclosing.endswith(absolute(given or "").rstrip("/")):
        return enclosing
    return prefix_namespace(enclosing, given)


def _enclosing_parameters(context):
    """From `SetUseSimTime`, `SetParameter` and `SetParametersFromFile`, the last one on top."""
    adapter = getattr(context.locals, "ros_adapter", None)
    if adapter and adapter.ros_node.get_parameter("use_sim_time").value:
        yield {"use_sim_time": True}  # `SetUseSimTime` sets it only on launch's own node
    for each in context.launch_configurations.get("global_params", ()):
        yield dict([each]) if isinstance(each, tuple) else Path(each)


def _in_scope(configurations, action) -> GroupAction:
    """Run an action with these launch configurations, though their group may have ended."""

    def restore(context):
        context.launch_configurations.clear()
        context.launch_configurations.update(configurations)

    return GroupAction([OpaqueFunction(function=restore), action])


def _node(stack, name, on_exit) -> Node:
    """The process names its own node. With a `name`, launch would call each restart a duplicate."""
    executable, *arguments = node_command(stack.run, name)
    return Node(
        executable=executable,
        arguments=arguments,
        exec_name=name,
        namespace=absolute(stack.run.settings.ros.namespace),
        ros_arguments=stack.log_level_rules(name) or None,
        env=stack.environment,
        output="screen",
        output_format="{line}",
        sigterm_timeout=str(STOP_TIMEOUT_S),
        on_exit=on_exit,
    )


def _rviz(stack) -> Node:
    """In the stack's own domain and namespace, and on its clock."""
    ros = stack.run.settings.ros
    tf = [] if ros.global_tf else [("/tf", "tf"), ("/tf_static", "tf_static")]
    return Node(
        executable="rviz2",
        arguments=["-d", str(RVIZ_CONFIG), "-f", ros.map_frame],
        exec_name="rviz",
        namespace=absolute(ros.namespace),
        parameters=[{"use_sim_time": ros.use_sim_time}],
        remappings=[("scan", ros.scan_topic), *tf],
        env=stack.environment,
    )


def _kill_frozen(running, log_info):
    for name, (process, liveness) in running.items():
        with suppress(OSError):  # it has just exited
            if (pid := (process.process_details or {}).get("pid")) and liveness.is_frozen(pid):
                log_info(f"{name} is frozen")
                os.kill(pid, signal.SIGKILL)


def _run_action(context, function, *arguments):
    description = LaunchDescription([OpaqueFunction(function=function, args=arguments)])
    context.emit_event_sync(IncludeLaunchDescription(description))


def _finish(_context, outcome):
    if not outcome.succeeded:  # an exception is the only way to a non-zero exit status
        raise RuntimeError(outcome.summary)
    return [Shutdown(reason=outcome.summary)]


def _start(context):
    request, log_info = _request(context), get_logger("qualia").info
    if (rviz := _argument(context, "rviz", _boolean)) and not shutil.which("rviz2"):
        raise RuntimeError("rviz:=true needs rviz2: apt install ros-$ROS_DISTRO-rviz2")
    held = ExitStack()
    atexit.register(held.close)
    stack = held.enter_context(open_run(request, log_info))
    running, started = {}, [*stack.run.nodes]
    # Copies, since a later `SetRemap` appends to the same list.
    scope = {name: copy(value) for name, value in context.launch_configurations.items()}
    scope.pop("global_params", None)  # the run's settings hold ours, and rcl may refuse the file

    def start(context, name, backoff):
        started_s = time.monotonic()

        def exited(_event, context):
            del running[name]
            if context.is_shutdown:
                return close_if_last()
            wait_s = backoff.after_exit(time.monotonic() - started_s)
            if request.until_done and backoff.exhausted:
                raise RuntimeError(f"giving up: {name} keeps dying")
            log_info(f"restarting {name} in {wait_s:g} s")
            again = OpaqueFunction(function=start, args=[name, backoff])
            return TimerAction(period=wait_s, actions=[again])

        if context.is_shutdown:
            return None
        stack.restore_run_file()
        process = _node(stack, name, exited)
        running[name] = process, LivenessMonitor(stack.run, name)
        return [_in_scope(scope, process)]

    def close_if_last():
        if not running:
            held.close()

    def shut_down(_event, _context):
        stack.run.announce_end()
        close_if_last()

    def poll(context):
        """Runs on the asyncio loop, since each `TimerAction` leaves an event handler behind."""
        if context.is_shutdown:
            return
        if request.until_done and (outcome := stack.run.outcome()):
            _run_action(context, _finish, outcome)
            return
        context.asyncio_loop.call_later(POLL_S, poll, context)
        _kill_frozen(running, log_info)
        if stack.needs_watchdog(started):
            started.append("watchdog")
            _run_action(context, start, "watchdog", Backoff())

    return [
        RegisterEventHandler(OnShutdown(on_shutdown=shut_down)),
        *(OpaqueFunction(function=start, args=[name, Backoff()]) for name in stack.run.nodes),
        OpaqueFunction(function=poll),
        *([_rviz(stack)] if rviz else []),
    ]
