"""`ros2 launch qualia stack.launch.py`: the nodes of `qualia up`, from the same description."""

import atexit
import os
import shutil
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.conditions import evaluate_condition_expression
from launch.event_handlers import OnShutdown
from launch.events import IncludeLaunchDescription
from launch.logging import get_logger
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription
from qualia_bringup.liveness import POLL_S, LivenessMonitor
from qualia_bringup.node_table import Backoff
from qualia_bringup.stack import STOP_TIMEOUT_S, Request, node_command, open_run

RVIZ_CONFIG = Path(__file__).parents[1] / "config/qualia.rviz"
ARGUMENTS = {
    "sim": ("false", "Drive a simulated robot"),
    "plan": ("", "The floor plan to simulate; by default a generated building"),
    "play": ("", "A log to replay"),
    "map": ("", "Start in a saved map's name, a map folder or a map.yaml"),
    "extend": ("false", "Continue mapping in that map"),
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
    "namespace": ("", "The ROS namespace of every node and topic"),
    "use_sim_time": ("", "Follow another simulator's /clock"),
    "rviz": ("false", "Open RViz on the stack"),
}


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=_start)])


def _request(context) -> Request:
    def given(name, kind):
        text = context.launch_configurations[name]
        try:
            return kind(text) if text else None
        except ValueError:
            raise ValueError(f"{name}:={text} is not a valid {kind.__name__}") from None

    boolean = partial(_boolean, context)
    return Request(
        sim=boolean("sim"),
        plan=given("plan", _path),
        play=given("play", _path),
        saved_map=given("map", str),
        extend=boolean("extend"),
        speed=given("speed", float),
        seed=given("seed", int),
        until_done=boolean("until_done"),
        only=given("only", str) or "",
        without=given("without", str) or "",
        home=given("home", _path),
        port=given("port", int),
        listen=given("listen", str),
        robot=given("robot", str),
        config=given("params_file", _path),
        namespace=given("namespace", str),
        use_sim_time=boolean("use_sim_time") if given("use_sim_time", str) else None,
    )


def _path(text) -> Path:
    """A shell leaves the tilde in `name:=~/file` alone."""
    return Path(text).expanduser()


def _boolean(context, name) -> bool:
    return evaluate_condition_expression(context, [LaunchConfiguration(name)])


def _rviz(stack) -> ExecuteProcess:
    """In the stack's own domain and namespace, and on its clock."""
    ros = stack.run.settings.ros
    rules = [f"__ns:=/{ros.namespace.lstrip('/')}", f"scan:={ros.scan_topic}"]
    if not ros.global_tf:
        rules += ["/tf:=tf", "/tf_static:=tf_static"]
    command = ["rviz2", "-d", str(RVIZ_CONFIG), "-f", ros.map_frame, "--ros-args"]
    command += ["-p", f"use_sim_time:={str(ros.use_sim_time).lower()}"]
    command += [word for rule in rules for word in ("-r", rule)]
    return ExecuteProcess(name="rviz", cmd=command, env=stack.environment)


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
    if (rviz := _boolean(context, "rviz")) and not shutil.which("rviz2"):
        raise RuntimeError("rviz:=true needs rviz2: apt install ros-$ROS_DISTRO-rviz2")
    held = ExitStack()
    atexit.register(held.close)
    stack = held.enter_context(open_run(request, log_info))
    running, started = {}, [*stack.run.nodes]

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
        process = ExecuteProcess(
            name=name,
            cmd=node_command(stack.run, name),
            env=stack.environment,
            output="screen",
            output_format="{line}",
            sigterm_timeout=str(STOP_TIMEOUT_S),
            on_exit=exited,
        )
        running[name] = process, LivenessMonitor(stack.run, name)
        return [process]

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
