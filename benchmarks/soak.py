"""Patrols without end, as fast as the machine holds, and watches for anything that grows.

python -m benchmarks.soak [--minutes N] [--keep FOLDER]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.budget import FRONTIER, SETTINGS
from benchmarks.launched import Launched
from qualia_cli.commands.demo_patrol import patrol_of
from qualia_core.mapfiles import load_map

SAMPLE_S = 5.0


def patrol(stack, minutes):
    """Samples of each node's memory, of all file handles, and of their files in /dev/shm."""
    nodes = {node: stack.process(node) for node in stack.run.nodes}
    random, missions, samples = np.random.default_rng(0), [], []
    deadline_s = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline_s:
        while (stack.get("/braid") or {}).get("open_missions", 3) < 3:
            order = patrol_of(load_map(stack.run.map_folder), random).model_dump(mode="json")
            missions.append(stack.post("/missions", order)["id"])
            stack.until(lambda: stack.get(f"/missions/{missions[-1]}"), "the mission")
            time.sleep(0.5)
        time.sleep(SAMPLE_S)
        sample = {f"`{node}`, MB": _resident_mb(process) for node, process in nodes.items()}
        sample["File handles"] = sum(process.num_fds() for process in nodes.values())
        sample["Threads"] = sum(process.num_threads() for process in nodes.values())
        maps = (area for process in nodes.values() for area in process.memory_maps())
        shared = {area.path: area.size for area in maps if area.path.startswith("/dev/shm/")}
        samples.append(sample | {"`/dev/shm`, MB": sum(shared.values()) / 1e6})
    return samples, [stack.get(f"/missions/{mission}")["status"] for mission in missions]


def _resident_mb(process: psutil.Process):
    return process.memory_info().rss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--keep", type=Path, help="As for the budget, whose model then serves.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with Launched(options.keep or Path(scratch), ["--speed", 1000], SETTINGS) as stack:
            stack.until(lambda: (stack.get(FRONTIER) or {}).get("status") == "completed", "", 600)
            samples, statuses = patrol(stack, options.minutes)
            generation = stack.get("/braid")["generation"]
        score = json.loads((stack.run.folder / "truth/score.json").read_text())
    print("| Median | First fifth | Second | Third | Fourth | Last |\n|---|---|---|---|---|---|")
    for name in samples[0]:
        fifths = np.array_split([sample[name] for sample in samples], 5)
        print(f"| {name} | {' | '.join(f'{np.median(fifth):.0f}' for fifth in fifths)} |")
    print({status: statuses.count(status) for status in set(statuses)}, score, f"{generation=}")


if __name__ == "__main__":
    main()
