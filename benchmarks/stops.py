"""How soon a live `drive` tells the base zero, with 500 zones and a 40 Hz lidar of 1,081 beams.

python -m benchmarks.stops [--trials N] [hazard] [stop] [scan] [freeze] [kill] [starved]
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.launched import Launched
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_core.state import flags
from qualia_core.state.site import MapPose, Site, Zone
from qualia_core.storage.files import write_model
from qualia_ros.compile_messages import ros_environment

BOUNDS_S = {"hazard": 0.1, "stop": 0.1, "scan": 0.5, "freeze": 0.5, "kill": 0.5, "starved": 0.5}


class Robot:
    """`stops_robot.py`, which times a fault to the zero on its own clock."""

    def __init__(self):
        script = Path(__file__).with_name("stops_robot.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, script], **pipes)

    def ask(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(next(line for line in self.process.stdout if line.startswith("{")))


def zones():
    """Squares of 2 m that overlap in a ring, all within the guard's reach."""
    corners = np.array([(0, -1), (2, -1), (2, 1), (0, 1)]) @ (1, 1j) + 1.2
    turned = (corners * np.exp(1j * math.tau * i / 500) for i in range(500))
    rings = ([MapPose(x=float(c.real), y=float(c.imag)) for c in ring] for ring in turned)
    return Site(zones={f"zone {i}": Zone(rings=[ring]) for i, ring in enumerate(rings)})


@contextmanager
def starved(pid):
    """A seventh of a core at most: it may run for 10 ms in every 70."""
    over = threading.Event()

    def starve():
        while not over.is_set():
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.06)
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.01)

    thread = threading.Thread(target=starve)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def trial(stack, robot, fault):
    flags.ArmSwitch(stack.run).arm()
    robot.ask(do="await motion")
    pid = stack.run.pid_of("drive")
    if fault != "starved":
        return robot.ask(do=fault, pid=pid)["seconds"]
    with starved(pid):
        time.sleep(3)
        print(f"starved, health says {stack.health()['drive']['reason'] or 'ok'}", file=sys.stderr)
    robot.ask(do="await motion")
    with starved(pid):
        time.sleep(0.1)  # too soon for it to have halted by itself
        return robot.ask(do="hazard")["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(BOUNDS_S))
    parser.add_argument(
        "--trials", type=int, default=20, help="A quarter of it for the last three."
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.inside:  # the stack believes in a real robot, so it gets a private domain here
        with tempfile.TemporaryDirectory() as folder, private_domain(folder) as domain:
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", folder]
            environment = isolated(ros_environment(print), domain) | {"ROS_LOG_DIR": folder}
            sys.exit(subprocess.run(again, env=environment).returncode)

    robot, missed = Robot(), False
    with (
        robot.process,
        Launched(given.inside, ["--only", "agent,belief,drive"], sim=False) as stack,
    ):
        stack.run.map_folder.mkdir(parents=True, exist_ok=True)
        write_model(stack.run.site_path, zones())
        stack.process("drive").terminate()  # with no broker, it reads the zones as it starts
        time.sleep(6)
        flags.ArmSwitch(stack.run).arm()
        robot.ask(do="await motion")
        drive = stack.process("drive")
        drive.cpu_percent()
        gaps = robot.ask(do="listen", seconds=10)
        print(f"`drive` takes {drive.cpu_percent():.0f}% of a core; commands: {gaps}")
        print("| Fault | Trials | Median, s | Worst, s |\n|---|---|---|---|")
        for fault in given.faults:
            count = given.trials if fault in ("hazard", "stop", "scan") else given.trials // 4 or 1
            times_s = [trial(stack, robot, fault) for _ in range(count)]
            print(f"| {fault} | {count} | {np.median(times_s):.3f} | {max(times_s):.3f} |")
            missed |= max(times_s) > BOUNDS_S[fault]
    sys.exit(missed)


if __name__ == "__main__":
    main()
