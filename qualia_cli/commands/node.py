"""`qualia node`, which `ros2 run qualia NODE` calls."""

import os
import posixpath
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from qualia_cli.commands.up import Extend, Map, Play, exit_on_signals, start
from qualia_cli.options import HomeOption, RobotOption, print_error
from qualia_core.errors import HomeInUseError, QualiaError

if TYPE_CHECKING:
    from qualia_bringup.stack import Request
    from qualia_core.state.run import Run


def node(
    name: Annotated[str, typer.Argument(metavar="NODE")],
    ros_arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[--ros-args …]", help="ROS's own arguments, such as -p and -r."),
    ] = None,
    play: Play = None,
    saved_map: Map = None,
    extend: Extend = False,
    home: HomeOption = None,
    robot: RobotOption = None,
) -> None:
    """Run one node. It joins the stack that is running in the home, or else starts its own."""
    exit_on_signals()
    from qualia_bringup.node_table import NODES
    from qualia_bringup.stack import Request
    from qualia_core.state.home import Home
    from qualia_core.state.run import Run

    if name not in NODES:
        raise QualiaError(f"there is no node {name!r}; there are {', '.join(NODES)}")
    if name == "player" and not play:
        raise QualiaError("player needs a log: give --play LOG")
    request = Request(
        only=name,
        sim=name == "sim",
        play=play,
        saved_map=saved_map,
        extend=extend,
        home=home,
        robot=robot,
        ros_arguments=ros_arguments or (),
    )
    simulated, announced = request.is_simulated(), False
    while True:  # nodes that start together race for the home, and the others join the first
        found = (None if simulated else Home.running(home)) or Home.for_run(
            home, simulated=simulated
        )
        if not (run_id := found.live_run_id()):
            try:
                return start(request)
            except HomeInUseError:
                pass
        elif (found.run_folder(run_id) / "run.json").exists():
            if not (run := Run.load(found.run_folder(run_id))).is_ending():
                _join(run, request)
        elif not announced:
            print_error(f"waiting for the stack in {found.path} to start")
            announced = True
        time.sleep(0.1)


def _join(run: "Run", request: "Request") -> NoReturn:
    """Exec the node in this process. As with any `ros2 run`, restarts are up to the caller."""
    from qualia_bringup.stack import Stack, announce_page, check_ports, node_environment

    name, where = request.only, f"the stack in {run.home.path}"
    if name in run.nodes or run.pid_of(name):
        raise QualiaError(f"{where} already has {name}: start that with --without {name}")
    if name in ("sim", "player") and name != run.source:
        raise QualiaError(f"{name} cannot join {where}, which has a robot: pass another --home")
    if request.play or request.saved_map or request.extend:
        raise QualiaError(f"--play, --map and --extend are for the first node, and {where} is up")
    if differing := _differences(run, request):
        raise QualiaError(f"a run's nodes share their settings, and {where} has {differing}")
    environment = node_environment(run, print_error)
    print_error(f"{name} joins run {run.id} in {run.home.path}, ROS domain {run.ros_domain}")
    if name == "agent":
        check_ports(run)
        announce_page(run, print_error)
    command = Stack(run, environment, request).command(name)
    os.execve(command[0], command, environment)


def _differences(run: "Run", request: "Request") -> str:
    from qualia_bringup.ros_arguments import TOPIC_SETTINGS
    from qualia_core.settings.parameter_file import NAMESPACE, absolute

    namespace, settings = absolute(run.settings.ros.namespace), request.settings()
    if "namespace" not in settings.ros.model_fields_set:  # it selects blocks and remappings
        settings = replace(request, parameters={NAMESPACE: namespace}).settings()
    requested = settings.model_dump(mode="json", exclude_unset=True)
    actual = run.settings.model_dump(mode="json")
    for ros in (requested.get("ros", {}), actual["ros"]):
        if "namespace" in ros:
            ros["namespace"] = absolute(ros["namespace"])
        for key in ros.keys() & {key.removeprefix("ros.") for key in TOPIC_SETTINGS.values()}:
            ros[key] = posixpath.join(namespace, ros[key])
        if run.source != "robot":  # a simulation or a replay always uses simulated time
            ros.pop("use_sim_time", None)
    return "; ".join(
        f"{section}.{key} = {actual[section][key]}, not {value}"
        for section, values in requested.items()
        for key, value in values.items()
        if value != actual[section][key]
    )
