"""`qualia up` and `qualia demo`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from qualia_cli.options import ConfigOption, HomeOption, RobotOption, print_error

if TYPE_CHECKING:
    from qualia_bringup.stack import Request

Plan = Annotated[
    Path | None,
    typer.Argument(metavar="[MAP.yaml]", help="A floor plan to simulate, in map_server format."),
]
Play = Annotated[Path | None, typer.Option(metavar="LOG", help="Replay a log.")]
Speed = Annotated[float, typer.Option(help="The maximum speed, as a multiple of real time.")]
Seed = Annotated[int, typer.Option(help="Seeds the building, the start pose and the noise.")]
UntilDone = Annotated[
    bool, typer.Option("--until-done", help="Exit when the log or the exploration ends.")
]
Map = Annotated[
    str | None,
    typer.Option(
        "--map", metavar="MAP", help="Localize in a map: a saved name, a folder or a map.yaml."
    ),
]
Extend = Annotated[bool, typer.Option("--extend", help="Continue mapping from the --map.")]
InitialPose = Annotated[
    str | None,
    typer.Option(
        metavar="POSE", help="Roughly where the robot is in the --map: X,Y,YAW, a place or a dock."
    ),
]
Only = Annotated[str, typer.Option(metavar="NODE,…", help="Start only these nodes.")]
Without = Annotated[str, typer.Option(metavar="NODE,…", help="Leave these nodes out.")]
Namespace = Annotated[str | None, typer.Option(metavar="NAME", help="The ROS namespace.")]
Port = Annotated[int | None, typer.Option(help="The agent's HTTP port; 8080 by default.")]
Listen = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="Also serve over TLS on HOST, or HOST:PORT (8443)."),
]
LogLevel = Annotated[
    str,
    typer.Option(metavar="LEVEL", help="The nodes' log level: debug, info, warn, error or fatal."),
]
RosArguments = Annotated[
    list[str] | None,
    typer.Option("--ros-args", metavar="…", help="ROS's own arguments, up to the end or to --."),
]


class WithRosArguments(TyperCommand):
    """Gives `--ros-args` all the words that follow it, even those that are also our options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, for_ros = [], False
        for word in args:
            for_ros |= word == "--ros-args"
            words.append(f"--ros-args={word}" if for_ros else word)
            for_ros &= word != "--"
        return super().parse_args(ctx, words)


def up(
    plan: Plan = None,
    sim: Annotated[bool, typer.Option("--sim", help="Drive a simulated robot.")] = False,
    play: Play = None,
    saved_map: Map = None,
    extend: Extend = False,
    initial_pose: InitialPose = None,
    speed: Speed = 1.0,
    seed: Seed = 0,
    until_done: UntilDone = False,
    only: Only = "",
    without: Without = "",
    home: HomeOption = None,
    port: Port = None,
    listen: Listen = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
    namespace: Namespace = None,
    use_sim_time: Annotated[
        bool | None, typer.Option("--use-sim-time", help="Follow another simulator's /clock.")
    ] = None,
    log_level: LogLevel = "",
    ros_arguments: RosArguments = None,
) -> None:
    """Start the stack: on the real robot, unless --sim or --play is given."""
    ros_arguments = ros_arguments or []
    flags = dict(locals())
    exit_on_signals()
    from qualia_bringup.stack import Request

    start(Request(**flags))


def exit_on_signals() -> None:
    """Until the supervisor takes over, a signal raises SystemExit so that clean-up code runs."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))


def start(request: "Request") -> None:
    from qualia_bringup.stack import open_run
    from qualia_bringup.supervisor import supervise

    with open_run(request, print_error) as stack:
        if not supervise(stack, request.until_done, print_error):
            raise typer.Exit(1)


def demo(
    plan: Plan = None,
    saved_map: Map = None,
    extend: Extend = False,
    initial_pose: InitialPose = None,
    speed: Speed = 3.0,
    seed: Seed = 0,
    until_done: UntilDone = False,
    only: Only = "",
    without: Without = "",
    home: HomeOption = None,
    port: Port = None,
    listen: Listen = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
    namespace: Namespace = None,
    log_level: LogLevel = "",
    ros_arguments: RosArguments = None,
) -> None:
    """Explore a generated building with a simulated robot."""
    flags = dict(locals())
    if not until_done:
        from qualia_cli.commands.demo_patrol import start_demo_patrol
        from qualia_core.state.home import Home

        start_demo_patrol(Home.for_run(home, simulated=True).path)
    up(**flags, sim=True)
