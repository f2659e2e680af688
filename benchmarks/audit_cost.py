"""The time and the peak memory of `qualia audit`, the whole command, on an hour of driving.

python -m benchmarks.audit_cost [--minutes N] [--folder DIR]

The cores drive patrols among people for the whole time, and nothing is repeated. That takes some
minutes, so `--folder` keeps the evidence for the next time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from qualia_arena_recorder.receipts import Receipt
from qualia_core.storage.files import read_model

PLACES = 4  # of each patrol


def record(folder, minutes):
    from benchmarks.audit.trial import Trial
    from qualia_core.missions import MissionRequest
    from qualia_sim.buildings import generate

    trial = Trial(folder, generate(0), 0, day={"people": True})
    while trial.world.now_ns < minutes * 60e9:
        is_idle = not (trial.mission_id and trial.mission.is_open)
        if is_idle and trial.world.now_ns > 4e9:
            route = [{"x": x, "y": y} for x, y, _ in trial.places(PLACES)]
            trial.submit(MissionRequest(kind="patrol", waypoints=route, timeout_s=300))
        trial.stack.tick()
    trial.stack.close()


def measure(home, *words):
    """The report, and the command's seconds, CPU seconds and peak MB."""
    command = [sys.executable, "-m", "qualia_cli", "audit", *words, "--json", "--home", str(home)]
    started_s = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as audit:
        printed = audit.stdout.read()
        _, _, usage = os.wait4(audit.pid, 0)
    cost = time.monotonic() - started_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-6
    return json.loads(printed), cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--record-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if options.record_only:
            record(folder, options.minutes)
            return
        if not (home := folder / "home").exists():
            # In a process of its own, since a child's peak memory starts at its parent's.
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--folder", str(folder)]
            subprocess.run([*again, "--record-only"], check=True)
        shutil.rmtree(home / "findings", ignore_errors=True)
        seals = [read_model(path, Receipt).seal for path in home.glob("evidence/*/*.receipt.json")]
        print(
            f"{sum(seal.end_ns - seal.start_ns for seal in seals) / 60e9:.1f} min in {len(seals)} "
            f"segments: {sum(n for seal in seals for _, n in seal.counts):,} messages, "
            f"{sum(seal.size_bytes for seal in seals) / 1e6:.0f} MB\n"
        )
        html = "--html", str(Path(scratch, "report.html"))
        report, of_run = measure(home, *html)
        last = report["missions"][-2:][0]["id"]
        rows = {f"The run, of {len(report['missions'])} missions": of_run}
        rows["Its last whole mission"] = measure(home, last, *html)[1]
    print("| Audit of | s | CPU, s | Peak MB |\n|---|---|---|---|")
    for name, (wall_s, cpu_s, peak_mb) in rows.items():
        print(f"| {name} | {wall_s:.1f} | {cpu_s:.1f} | {peak_mb:.0f} |")


if __name__ == "__main__":
    main()
