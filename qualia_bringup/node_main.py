"""The process of one node: `python -m qualia_bringup.node_main NODE RUN_FOLDER [--ros-args …]`."""

import atexit
import ctypes
import gc
import os
import signal
import sys


def main(name: str, run_folder: str, *ros_arguments: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until it is up, a node has nothing to save
    atexit.register(gc.freeze)  # a last collection would only delay the restart
    status: list[int] = []
    atexit.register(_exit_at_once, status)
    gc.disable()  # during start-up: imports make many objects and little garbage
    from pathlib import Path
    from pkgutil import resolve_name

    from qualia_bringup.node_table import ALWAYS_AWAKE, NODES
    from qualia_core.errors import CorruptFileError, QualiaError
    from qualia_core.state import flags
    from qualia_core.state.corruption import move_corrupt_file
    from qualia_core.state.run import Run
    from qualia_ros.topic_monitor import NotReceivingError

    for module in NODES[name].unused_imports:
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        run = Run.load(Path(run_folder))
        try:
            with run.register_node(name) as heartbeat:
                from qualia_ros.spin import spin_node

                spec, is_fixed = NODES[name], run.map_path and not run.extend
                entry = (is_fixed and spec.fixed_map_entry) or spec.entry
                node_class, outlives = resolve_name(entry), spec.outlives
                dozes = name not in ALWAYS_AWAKE
                spin_node(node_class, name, run, outlives, heartbeat, ros_arguments, dozes=dozes)
        except CorruptFileError as error:
            if error.path in (run.site_path, run.graph_path):  # zones are gone, or have shifted
                why = f"{error.path.name} was damaged, so zones may be missing or misplaced"
                flags.stop(run.home, why)
                raise QualiaError(
                    f"{move_corrupt_file(error)}, and the robot is stopped"
                ) from error
            raise QualiaError(move_corrupt_file(error)) from error
        except NotReceivingError as error:
            if name in run.nodes:
                raise
            print(f"qualia-{name}: {error}; starting again", file=sys.stderr, flush=True)
            signal.alarm(0)
            os.execv(sys.executable, sys.orig_argv)  # it joined by itself, and has no launcher
        except BlockingIOError as error:
            if run.pid_of(name):
                raise QualiaError("another process is this node already") from error
            raise
    except (QualiaError, OSError) as error:
        sys.exit(f"qualia-{name}: {error}")
    status.append(0)


def _exit_at_once(status: list[int]) -> None:
    """After a clean end, all is saved. Taking the interpreter apart would only cost time.

    C's `exit` still runs the middleware's destructors, by which its peers hear that it has gone.
    """
    if status:
        sys.stdout.flush()
        ctypes.CDLL(None).exit(*status)


if __name__ == "__main__":
    main(*sys.argv[1:])
