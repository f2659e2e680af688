"""The live stack on a 400 × 400 m map: how soon it wakes where it last stood, and its peak memory.

python -m benchmarks.large_map [--small]

The map is one office, tiled, so only the stored pose can place the robot. The simulator runs
the first of them, and is not counted. The first start is told the pose, and the second is measured.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.launched import Launched
from benchmarks.planning import campus, office
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import save_map
from qualia_sim.world import World

SETTINGS = {"learning": {"automatic": False}}
MAX_WAKING_S, MAX_PEAK_MB = 15, 2000
TRIP_M = 1.0


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-6


def woken(stack):
    """Start the stack. Returns the seconds until `pose` says that it has found the robot."""
    before = stack.log.read_text().count("found at") if stack.log.exists() else 0
    started_s = time.monotonic()
    stack.start()
    stack.until(lambda: stack.log.read_text().count("found at") > before, "a pose", 120)
    return time.monotonic() - started_s


def peaks(stack):
    """Of the launcher and all its processes, but for the simulator."""
    names = {stack.run.pid_of(name): name for name in stack.run.nodes}
    names[stack.launcher.pid] = "launcher"
    launcher, found = psutil.Process(stack.launcher.pid), Counter()
    for process in (launcher, *launcher.children(recursive=True)):
        if process.status() != psutil.STATUS_ZOMBIE:
            found[names.get(process.pid, "fork server")] += peak_mb(process.pid)
    del found["sim"]
    return found


def main(folder, *, small):
    plan = campus(*office().cells.shape)
    save_map(folder / "plan", plan)
    save_map(folder / "map", plan if small else campus())
    start = World(plan, 0).start
    flags = [folder / "plan/map.yaml", "--map", folder / "map"]
    stack = Launched(folder, [*flags, "--initial-pose", ",".join(map(str, start))], SETTINGS)
    try:
        woken(stack)
        time.sleep(3)
        stack.stop()
        stack = Launched(folder, flags, SETTINGS)
        waking_s = woken(stack)
        cpu_s = sum(sum(p.cpu_times()[:2]) for p in map(stack.process, stack.run.nodes))
        print(f"found {waking_s:.1f} s after the command; the nodes had used {cpu_s:.1f} s of CPU")
        stack.until(stack.is_working, "every node")
        x, y, _ = start @ Pose2(TRIP_M)
        mission = stack.post("/missions", {"kind": "goto", "x": x, "y": y})
        stack.until(
            lambda: stack.get(f"/missions/{mission['id']}")["status"] == "completed", "goto"
        )
        driven = peaks(stack)
        stack.get("/scene")
        stack.until(lambda: stack.get("/map"), "the page's map")
        viewed = peaks(stack)
    except BaseException:
        print(stack.log.read_text()[-4000:], file=sys.stderr)
        raise
    finally:
        stack.stop()
    print("| Process | Peak after a trip, MB | And with the page open |\n|---|---|---|")
    for name in driven:
        print(f"| {name} | {driven[name]:.0f} | {viewed[name]:.0f} |")
    print(f"| all | {sum(driven.values()):.0f} | {sum(viewed.values()):.0f} |")
    return waking_s < MAX_WAKING_S and sum(viewed.values()) < MAX_PEAK_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="Map one office, for comparison.")
    small = parser.parse_args().small
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), small=small))
