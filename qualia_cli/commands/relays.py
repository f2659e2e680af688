"""`qualia deadman` and `qualia create3-hazards`: small nodes that run beside a robot's drivers."""

import importlib.util
import os
import sys
from typing import Annotated, NoReturn

import typer

from qualia_core.errors import QualiaError

RosArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[--ros-args …]", help="Remappings, as in ROS.")
]


def deadman(
    ros_arguments: RosArguments = None,
    topic: Annotated[str, typer.Option(help="What the base subscribes to.")] = "cmd_vel",
    source: Annotated[
        str, typer.Option("--input", help="Relay commands from this other topic.")
    ] = "",
    timeout: Annotated[float, typer.Option(help="In seconds.")] = 0.3,
) -> None:
    """Give a base a cmd_vel timeout: send it zeros when the commands stop."""
    flags = [f"--topic={topic}", f"--input={source}", f"--timeout={timeout}"]
    _exec_module("qualia_ros.deadman", [*flags, *(ros_arguments or ())])


def create3_hazards(ros_arguments: RosArguments = None) -> None:
    """Relay a TurtleBot 4's bumpers and cliff sensors to `hazard`."""
    if ros_arguments and ros_arguments[0] != "--ros-args":
        raise QualiaError(f"expected --ros-args, not {ros_arguments[0]}")
    if not importlib.util.find_spec("irobot_create_msgs"):
        raise QualiaError(
            "this needs ROS 2 and irobot_create_msgs: apt install "
            "ros-$ROS_DISTRO-irobot-create-msgs, and source ROS's setup.bash"
        )
    _exec_module("qualia_ros.create3_hazards", ros_arguments or [])


def _exec_module(module: str, arguments: list[str]) -> NoReturn:
    from qualia_ros.compile_messages import find_rclpy

    find_rclpy()
    os.execv(sys.executable, [sys.executable, "-m", module, *arguments])
