"""What the live stack costs with a model, exploring at real time or parked, beside stock nodes.

python -m benchmarks.budget [--keep FOLDER] [--seconds N] [start] [cost] [latency] [training]
    [parked]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks import DATA
from benchmarks.launched import QUALIA, Launched
from qualia_bringup import fork_server

PLAN = DATA / "maps/mrpb_office02/map.yaml"
SETTINGS = {"learning": {"automatic": False}}
FRONTIER = "/missions/explore-frontier"
PRACTICE_S = 300
PARKED = SETTINGS | {"ros": {"park_after_s": 3}, "sim_battery": {"capacity_wh": 100}}
PARKED_MAP_S, SETTLING_S = 15, 10


def train_a_model(folder):
    with Launched(folder, [PLAN, "--speed", 5, "--seed", 1], SETTINGS) as stack:
        stack.until(
            lambda: (stack.get(FRONTIER) or {}).get("elapsed_s", 0) > PRACTICE_S, "driving", 900
        )
    subprocess.run([*QUALIA, "improve", "--home", stack.home.path], check=True)


@contextmanager
def stock(kind, stack, stdout=subprocess.PIPE):
    command = [sys.executable, Path(__file__).with_name("stock_nodes.py"), kind]
    pipes = {"stdin": subprocess.PIPE, "stdout": stdout}
    with psutil.Popen(command, env=stack.ros_environment(), **pipes) as process:
        yield process
        if process.poll() is None:
            process.terminate()


def start(folder):
    times_s = []
    for _ in range(3):
        stack, started_s = Launched(folder, [PLAN], SETTINGS), time.monotonic()
        stack.start()
        stack.until(stack.commands_obeyed, "the first motion")
        times_s.append(time.monotonic() - started_s)
        stack.stop()
    print("launch to first motion:", ", ".join(f"{time_s:.1f} s" for time_s in times_s))


def cost(stack, seconds):
    """The floor runs at the same time, so that both meet the same machine."""
    nodes = {node: stack.process(node) for node in stack.run.nodes if node != "sim"}
    launcher = psutil.Process(stack.launcher.pid)
    [forks] = (each for each in launcher.children() if fork_server.__name__ in each.cmdline())
    nodes |= {"qualia up": launcher, "fork server": forks}
    with ExitStack() as held:
        held.enter_context(stock("feeder", stack))
        floor = [held.enter_context(stock("listener", stack)) for _ in range(10)]
        for listener in floor:
            listener.stdout.readline()
        everyone = [*nodes.values(), *floor]
        before_s, started_s = list(map(cpu_s, everyone)), time.monotonic()
        time.sleep(seconds)
        cores = np.subtract(list(map(cpu_s, everyone)), before_s) / (time.monotonic() - started_s)
    # With the floor gone, since it would bear part of the libraries' memory.
    memory_mb = [process.memory_full_info().pss / 1e6 for process in nodes.values()]
    print("| Node | CPU, % of a core | PSS, MB |\n|---|---|---|")
    for node, fraction, size_mb in zip(nodes, cores, memory_mb, strict=False):
        print(f"| `{node}` | {100 * fraction:.1f} | {size_mb:.0f} |")
    ours, theirs = cores[: len(nodes)].sum(), cores[len(nodes) :].sum()
    print(f"| All | {100 * ours:.1f} | {sum(memory_mb):.0f} |")
    print(f"| The floor | {100 * theirs:.1f} | |\nCPU is {ours / theirs:.2f} × the floor's")


def parked(folder, seconds):
    """Armed and with a battery: after some exploring, and then in the map that it saved."""

    def measure(label):
        time.sleep(SETTLING_S)  # a request would wake the node that serves it
        print(f"Parked, {label}:")
        cost(stack, seconds)
        assert all(node["status"] == "ok" for node in stack.health().values()), stack.health()
        print("Model generation:", stack.get("/braid")["generation"])

    with Launched(folder, [PLAN], PARKED) as stack:
        stack.until(lambda: (stack.get(FRONTIER) or {}).get("elapsed_s", 0) > PARKED_MAP_S, "a map")
        stack.post(f"{FRONTIER}/cancel")
        measure("mapping")
    with Launched(folder, [PLAN, "--map", stack.run.map_folder], PARKED) as stack:
        stack.until(lambda: stack.health()["pose"]["status"] == "ok", "its pose")
        measure("in a saved map")


def cpu_s(process):
    return sum(process.cpu_times()[:4])


def latency(stack, seconds, label="exploring", is_over=lambda: False):
    with stock("relay", stack), stock("stopwatch", stack) as stopwatch:
        deadline_s, lines = time.monotonic() + seconds, []
        while time.monotonic() < deadline_s and not is_over():
            lines.append(stopwatch.stdout.readline())
        stopwatch.stdin.close()
        lines += stopwatch.stdout
    sent_ns = defaultdict(list)
    for at_ns, topic, sender in sorted(map(json.loads, lines)):
        sent_ns[sender or topic].append(at_ns)

    def first(topic, after_ns):
        return sent_ns[topic][bisect(sent_ns[topic], after_ns)]

    # `drive` acknowledges a scan once it has checked its command against it.
    heard_ns = max(sent_ns[topic][0] for topic in ("relayed", "drive"))
    delays_ms = [
        np.subtract((first("drive", scan_ns), first("relayed", scan_ns)), scan_ns) / 1e6
        for scan_ns in sent_ns["scan"][:-20]
        if scan_ns > heard_ns + 1e9
    ]
    (guard_p50, relay_p50), (guard_p99, relay_p99) = np.percentile(delays_ms, (50, 99), axis=0)
    print(
        f"{label}, {len(delays_ms)} scans, p50 / p99 ms: guard {guard_p50:.2f} / {guard_p99:.2f}, "
        f"relay {relay_p50:.2f} / {relay_p99:.2f}; p99 is {guard_p99 / relay_p99:.2f} × the relay's"
    )


def training(stack, seconds):
    """The registry would wait for the robot to rest, so this trains by the command."""
    command = [*QUALIA, "improve", "--home", stack.home.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as improve:
        assert b"qualia: training\n" in improve.stderr, "nothing was trained"
        latency(stack, seconds, "exploring and training", lambda: improve.poll() is not None)
        improve.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["start", "cost", "latency", "training", "parked"]
    )
    parser.add_argument("--keep", type=Path, help="Keep the home and its model here.")
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "home").exists():
            train_a_model(folder)
        if "start" in options.parts:
            start(folder)
        if "parked" in options.parts:
            parked(folder, options.seconds)
        for part in (cost, latency, training):
            if part.__name__ in options.parts:
                with Launched(folder, [PLAN], SETTINGS) as stack:
                    stack.until(stack.commands_obeyed, "the first motion")
                    part(stack, options.seconds)
                    assert stack.get(FRONTIER)["status"] == "running"
                    assert stack.get("/braid")["generation"], "no model was active"


if __name__ == "__main__":
    main()
