"""What a parked stack writes, by node and by file, as the kernel counts it."""

import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.budget import FRONTIER
from benchmarks.launched import Launched

DAY_S = 86_400
WRITEBACK_S = 30  # Linux's default `vm.dirty_expire_centisecs`
SETTLE_S = 50
SETTINGS = {"sim_battery": {"capacity_wh": 100}}


class _TruthInMemory(Launched):
    """The simulator stands in for the robot. Its ground truth is no part of what a stack writes."""

    def start(self):
        super().start()
        self._truth = tempfile.TemporaryDirectory(dir="/dev/shm")
        (self.run.folder / "truth").symlink_to(self._truth.name)

    def stop(self):
        with self._truth:
            return super().stop()


def parked(folder, seconds):
    """Prints a table, and returns MB a day."""
    with _TruthInMemory(folder, [], SETTINGS) as stack:
        stack.until(lambda: stack.commands_obeyed() > 100, "some driving")
        stack.post(f"{FRONTIER}/cancel")
        time.sleep(SETTLE_S)
        processes = {node: stack.process(node) for node in stack.run.nodes}
        processes["launcher"] = psutil.Process(stack.launcher.pid)
        stamps, changed = {}, Counter()
        _write_back(stack.home.path, stamps)
        before, device, started_s = _written(processes), _device_bytes(folder), time.monotonic()
        while (left_s := started_s + seconds - time.monotonic()) > 0:
            time.sleep(min(left_s, WRITEBACK_S))
            changed.update(_write_back(stack.home.path, stamps))
        daily = DAY_S / (time.monotonic() - started_s) / 1e6
        written = _written(processes) - before
        device = _device_bytes(folder) - device
    print("| Parked | MB a day |\n|---|---|")
    for node, count in written.most_common():
        print(f"| `{node}` | {count * daily:.0f} |")
    print(f"| The stack | {written.total() * daily:.0f} |")
    print(f"| The whole disk, with its journal and any other user | {device * daily:.0f} |")
    print("Writebacks:", ", ".join(f"{name} {count}" for name, count in changed.most_common()))
    return written.total() * daily


def _written(processes):
    """A page counts each time that it turns dirty. Exited children count for their parent."""
    return Counter({name: each.io_counters().write_bytes for name, each in processes.items()})


def _write_back(home, stamps):
    """Do as a default kernel would, since this one may hold dirty pages for much longer."""
    changed = []
    for path in filter(Path.is_file, home.rglob("*")):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.fdatasync(file.fileno())
            if stamps.get(path) != (stamp := os.fstat(file.fileno()).st_mtime_ns):
                stamps[path] = stamp
                changed.append(path.name)
    return changed


def _device_bytes(folder):
    device = folder.stat().st_dev
    with suppress(OSError):
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
        return 512 * int(counters.split()[6])
    return 0
