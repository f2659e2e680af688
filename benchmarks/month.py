"""A month's home beside a fresh one: start, list and stop, the home's size, and a parked day.

python -m benchmarks.month [--keep FOLDER] [--days N] [--seconds N] [times] [size] [parked]
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil

from benchmarks import month_home
from benchmarks.launched import QUALIA, Launched
from benchmarks.month_parked import parked
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.segment import Message
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.state.home import Home

SETTINGS = {"learning": {"automatic": False}}  # the month's segments hold nothing to train on
LIMITS = EvidenceSettings()
ALLOWED_S, ALLOWED_MB_A_DAY = 2.0, 200
OLD_RUNS, SEALS = 40, 40


def bound_mb(limits):
    """As docs/reference/home-size.md states it, without the runs and the saved maps."""
    return 1.1 * limits.quota_mb + 10 * limits.segment_mb + 800


def cycle(folder, home):
    """Start, list and stop once."""
    stack, started_s = Launched(folder, [], SETTINGS, home), time.monotonic()
    with stack:
        found = {"Start, s": time.monotonic() - started_s}
        nodes = {node: stack.process(node) for node in stack.run.nodes}
        for node in ("recorder", "agent"):
            found[f"`{node}`, MB"] = nodes[node].memory_info().rss / 1e6
        for route in ("/evidence", "/missions", "/models"):
            started_s = time.monotonic()
            stack.until(lambda route=route: stack.get(route) is not None, route)
            found[f"`GET {route}`, s"] = time.monotonic() - started_s
        started_s = time.monotonic()
    found["Stop, s"] = time.monotonic() - started_s
    for words in ("evidence list", "evidence list --json"):
        found[f"`{words}`, s"], found[f"`{words}`, MB"] = command(stack.home, *words.split())
    return found, stack.run


def command(home, *words):
    """Its time and its peak memory."""
    started_s, peak_mb = time.monotonic(), 0
    with psutil.Popen([*QUALIA, *words, "--home", home.path], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:  # a child's own `ru_maxrss` would start from ours
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak_mb = int(status.split()[0]) / 1e3 if status else peak_mb
            time.sleep(0.02)
    assert process.returncode == 0, words
    return time.monotonic() - started_s, peak_mb


def times(folder, repeats):
    """The first start in the month's home also migrates it, and is shown apart."""
    home, (_, run) = Home(folder / "month"), cycle(folder, "fresh")  # this one warms the caches
    for number in range(OLD_RUNS):
        for old in (run.folder, run.map_folder):
            target = home.path / old.parent.name / f"month-{number:02}"
            shutil.copytree(old, target, dirs_exist_ok=True)
    columns = {name: defaultdict(list) for name in ("fresh", "month", "first")}
    for column in ("first", *("fresh", "month") * repeats):
        if column == "fresh":
            shutil.rmtree(folder / "fresh")
        for name, value in cycle(folder, "fresh" if column == "fresh" else "month")[0].items():
            columns[column][name].append(value)
        if column == "first":
            command(home, "evidence", "recover")  # as the recorder would in a few minutes
    print("| Median | Fresh | A month | A month, at its upgrade |\n|---|---|---|---|")
    worst_s = 0.0
    for name in columns["fresh"]:
        values = [median(column[name]) for column in columns.values()]
        cells = (f"{value:.2f}" if name.endswith(", s") else f"{value:.0f}" for value in values)
        print(f"| {name} | {' | '.join(cells)} |")
        worst_s = max(worst_s, values[1] - values[0] if name.endswith(", s") else 0)
    print(f"The month's home is at most {worst_s:.2f} s slower; {ALLOWED_S:g} s is allowed")
    return worst_s <= ALLOWED_S


def size(folder):
    """Records on at the quota, through the real recorder, and then rebuilds the catalog."""
    home = Home(folder / "month")
    command(home, "evidence", "recover")
    with closing(EvidenceStore(home)) as store:
        record(store, f"on-{time.time_ns()}")
        before = psutil.Process().io_counters().write_bytes
        kept_bytes = record(store, store.catalog.newest().seal.run_id, SEALS)
        overhead = psutil.Process().io_counters().write_bytes - before - kept_bytes
        pins = {entry.path: entry.pins for entry in store.catalog.stream() if entry.pins}
    print(f"At the quota, a seal and an expiry write {overhead / SEALS / 1e3:.0f} kB beside it")
    sizes_mb = Counter()
    for path in home.path.rglob("*"):
        status, top = path.lstat(), path.relative_to(home.path).parts[0].partition("-")[0]
        sizes_mb[top] += max(status.st_size, 512 * status.st_blocks) / 1e6
    print(", ".join(f"{top} {mb:.0f} MB" for top, mb in sizes_mb.most_common() if mb >= 0.5))
    runs = len(list(home.path.glob("runs/*/")))
    print(f"The home has {sizes_mb.total():.0f} MB, of {bound_mb(LIMITS):.0f}, and {runs} runs")
    for path in home.path.glob("catalog.sqlite*"):
        path.unlink()
    rebuild_s, _ = command(home, "evidence", "recover")
    verify_s, verify_mb = command(home, "evidence", "verify")
    with closing(EvidenceStore(home)) as store:
        assert pins == {entry.path: entry.pins for entry in store.catalog.stream() if entry.pins}
    print(
        f"Rebuilt in {rebuild_s:.1f} s, with all {len(pins):,} pins; "
        f"verified in {verify_s:.1f} s and {verify_mb:.0f} MB"
    )
    return sizes_mb.total() <= bound_mb(LIMITS) and runs <= LIMITS.runs_kept + 1


def record(store, run_id, segments=1):
    """Each is sealed, and retention has made room, before the next. Returns their bytes."""
    total = 0
    recorder = Recorder(store, run_id, LIMITS, lambda *_: None, print)
    with closing(EvidenceStore(store.home)) as watcher, closing(recorder):
        for _ in range(segments):
            sequence, now_ns = watcher.catalog.newest().seal.sequence, time.time_ns()
            for channel, _ in month_home.COUNTS:
                data = os.urandom(month_home.SEGMENT_BYTES // len(month_home.COUNTS))
                recorder.offer(Message(channel, "", now_ns, data))
            recorder.rotate()
            while (seal := watcher.catalog.newest().seal).sequence == sequence or (
                watcher.catalog.kept_bytes() > LIMITS.quota_mb * 1e6
            ):
                assert not recorder.failure, recorder.failure
                time.sleep(0.1)
            total += seal.size_bytes
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["times", "size", "parked"])
    parser.add_argument("--keep", type=Path, help="Keep the homes here, and reuse the month's.")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=300, help="How long to stay parked.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, parts, passed = options.keep or Path(scratch), options.parts, []
        folder.mkdir(exist_ok=True)
        if parts != ["parked"] and not (folder / "month").exists():
            month_home.build(Home(folder / "month"), options.days)
        if "times" in parts:
            passed.append(times(folder, options.repeats))
        if "size" in parts:
            passed.append(size(folder))
        if "parked" in parts:
            passed.append(parked(folder, options.seconds) < ALLOWED_MB_A_DAY)
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
