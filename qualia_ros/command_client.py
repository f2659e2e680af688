"""One call for a `qualia` command: `python -m qualia_ros.command_client RUN_FOLDER FUNCTION`.

The function's arguments come on stdin, and its result goes to stdout, as JSON.
"""

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from qualia_core.errors import QualiaError
from qualia_core.settings.live import COUPLING_SCALE
from qualia_core.state.run import Run
from qualia_ros import clients, topics
from qualia_ros.clients import Caller
from qualia_ros.context import ros_context
from qualia_ros.topics import Service

STARTUP_S = 240.0  # a first start compiles every kernel


def dial(caller: Caller, scale: float | None) -> float:
    """Set `explore`'s parameter, if a scale is given, and read it."""

    def call(name: str, type_name: str, **fields: Any) -> Any:
        service = Service(f"explore/{name}", f"rcl_interfaces/srv/{type_name}")
        return caller.retrying(lambda: caller.call("explore", service, **fields))

    if scale is not None:
        parameters = [Parameter(COUPLING_SCALE, value=scale).to_parameter_msg()]
        [result] = call("set_parameters", "SetParameters", parameters=parameters).results
        if not result.successful:
            raise QualiaError(result.reason)
    [value] = call("get_parameters", "GetParameters", names=[COUPLING_SCALE]).values
    return float(value.double_value)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "arm": lambda caller, asked_ns: bool(clients.arm(caller, asked_ns)),
    "disarm": clients.disarm,
    "stop": clients.stop,
    "dial": dial,
    "save_map": clients.save_map,
    "approve": lambda caller, generation, by: clients.call_registry(
        caller, topics.APPROVE_MODEL, generation=generation, by=by
    ),
    "roll_back": lambda caller, generation, reason, by: clients.call_registry(
        caller, topics.ROLL_BACK_MODEL, generation=generation, reason=reason, by=by
    ),
}


def main(run_folder: str, function: str) -> None:
    run, arguments = Run.load(Path(run_folder)), json.load(sys.stdin)
    with ros_context(run.folder), ThreadPoolExecutor(1) as thread:
        node = rclpy.create_node(
            f"_qualia_command_{os.getpid()}",
            namespace=run.settings.ros.namespace,
            start_parameter_services=False,
            enable_rosout=False,
        )
        executor = SingleThreadedExecutor()
        executor.add_node(node)

        def create_client(service: Service) -> Any:
            return node.create_client(topics.interface(service.type_name), service.name)

        caller = Caller(run, create_client, startup_s=STARTUP_S)
        result = thread.submit(FUNCTIONS[function], caller, *arguments)
        try:
            while not result.done():
                executor.spin_once(timeout_sec=0.01)
        finally:
            caller.is_closed = True
        node.destroy_node()
    print(json.dumps(result.result()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (QualiaError, OSError) as failure:
        sys.exit(str(failure))
