"""Installs Gazebo, and runs a TurtleBot 3 in its house, or BARN: docs/reference/gazebo.md."""

import argparse
import json
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.gazebo import audit, barn, depth, dock, jobs
from benchmarks.gazebo.install import install
from benchmarks.gazebo.session import JobError
from benchmarks.navigation.__main__ import numbers
from benchmarks.navigation.barn import WORLDS

JOBS = {
    "touch": jobs.touch,
    "explore": jobs.explore,
    "patrol": jobs.patrol,
    "goto": jobs.goto,
    "open-door": jobs.open_door,
    "depth": depth.depth,
    "dock": dock.dock,
    "audit": audit.audit,
    "barn": barn.barn,
}
DEFAULT_JOBS = ["touch", "explore", "patrol", "goto"]


def run(name, job, out):
    folder, figures, started_s = out / name, {}, time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{name}, in {folder}")
    try:
        job(folder, out / "home", figures)
        figures["result"] = "passed"
    except JobError as error:
        figures["result"] = f"FAILED: {error}"
    finally:
        figures["wall clock"] = f"{time.monotonic() - started_s:.0f} s"
        (folder / "figures.json").write_text(json.dumps(figures, indent=2, ensure_ascii=False))
        for label, value in figures.items():
            print(f"  {label}: {value}")
    return figures["result"] == "passed"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gazebo", description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)}; by default, the first four"
    )
    parser.add_argument("--out", type=Path, help="for the results; by default, a new folder")
    worlds = {"type": partial(numbers, count=WORLDS), "default": range(0, WORLDS, 30)}
    parser.add_argument("--worlds", metavar="LIST", help="for barn; by default 0-299:30", **worlds)
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"no such job: {', '.join(sorted(unknown))}; there are {', '.join(JOBS)}")
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="qualia-gazebo-"))).resolve()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    install()
    chosen = JOBS | {"barn": partial(barn.barn, worlds=arguments.worlds)}
    passed = [run(name, chosen[name], out) for name in arguments.jobs or DEFAULT_JOBS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
