"""Seeded faults against the live stack, while it runs missions and takes events.

    python -m benchmarks.fault_run [--seed N] [--faults N] [--kinds KIND,…] [--mapping]

It runs in a mount namespace of its own, with a private /dev/shm and a small private disk, so that
neither the machine's are ever full or emptied. A preloaded library steps the wall clock, for the
stack's processes only. Exits 1 if anything was lost, doubled or hit.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.fault_deafness import deafen
from benchmarks.fault_ledger import Ledger
from benchmarks.fault_rig import MappingRig, WorkingRig

PRIVATE = ["unshare", "--map-root-user", "--mount"]
DISK_MB = 300
YEAR_S = 365 * 86_400
STORES = {
    "journal.sqlite": "agent",
    "missions.sqlite": "mission_broker",
    "catalog.sqlite": "recorder",
    "models/registry.sqlite": "registry",
}


class Faults:
    """Each does its harm, and returns when the cause has gone."""

    WEIGHTS = (
        ("kill", 18),
        ("freeze", 10),
        ("kill_recorder", 6),
        ("kill_all", 4),
        ("freeze_all", 4),
    )
    WEIGHTS += (("fill_disk", 4), ("empty_shm", 4), ("step_clock", 6), ("damage", 4), ("deafen", 6))

    def __init__(self, rig, ledger, seed):
        self._rig, self._ledger, self._random = rig, ledger, random.Random(seed)
        self._decks = {}
        self._offset_s = 0

    def schedule(self, count):
        kinds = [kind for kind, weight in self.WEIGHTS for _ in range(weight)]
        return [self._draw("kinds", kinds) for _ in range(count)]

    def _draw(self, deck, cards):
        """Without replacement, so that every node and store has its turn."""
        if not self._decks.get(deck):
            self._decks[deck] = self._random.sample(list(cards), len(cards))
        return self._decks[deck].pop()

    def kill(self, node=None):
        node = node or self._draw("kill", self._rig.run.nodes)
        self._strike([node], signal.SIGKILL)
        return node

    def kill_recorder(self):
        return self.kill("recorder")

    def kill_drive(self):
        return self.kill("drive")

    def freeze(self):
        node = self._draw("freeze", self._rig.run.nodes)
        self._strike([node], signal.SIGSTOP)
        return node

    def kill_all(self):
        self._rig.launcher.kill()
        self._strike(self._rig.run.nodes, signal.SIGKILL)
        self._rig.start()

    def freeze_all(self):
        pids = [self._rig.launcher.pid, *map(self._rig.run.pid_of, self._rig.run.nodes)]
        for number, pause_s in ((signal.SIGSTOP, 6), (signal.SIGCONT, 0)):
            for pid in filter(None, pids):
                os.kill(pid, number)
            time.sleep(pause_s)

    def fill_disk(self):
        rig, ballast = self._rig, self._rig.home.path.parent / "ballast"
        with self._ledger.expiring(), ballast.open("wb", buffering=0) as file:

            def is_noticed():
                with suppress(OSError):  # again and again, as retention frees some
                    while file.write(bytes(1 << 16)):
                        pass
                return "not recording" in rig.health().get("recorder", {}).get("reason", "")

            rig.until(is_noticed, "health to say why nothing is recorded")
            driven_from, since_s = rig.commands_obeyed(), time.monotonic()
            rig.until(
                lambda: is_noticed() and time.monotonic() > since_s + 4, "a while on a full disk"
            )
        ballast.unlink()
        rig.until(
            lambda: "not recording" not in rig.health().get("recorder", {}).get("reason", ""),
            "recording",
        )
        return f"{rig.commands_obeyed() - driven_from} commands to move meanwhile"

    def empty_shm(self):
        """As at a logout, which must restart nothing."""
        run = self._rig.run
        before = list(map(run.pid_of, run.nodes))
        for path in Path("/dev/shm").iterdir():
            path.unlink(missing_ok=True)
        time.sleep(2)  # long enough for whatever it breaks to show
        if list(map(run.pid_of, run.nodes)) != before:
            raise RuntimeError("emptying /dev/shm restarted a node")

    def deafen(self):
        node = self._draw("deafen", ("agent", "recorder", "belief", "pose", "explore", "drive"))
        deafen(self._rig.doom([node])[node])
        return node

    def step_clock(self):
        step_s = self._draw("clock", (YEAR_S, -YEAR_S))
        self._offset_s += step_s
        self._rig.set_clock(self._offset_s)
        time.sleep(2)  # long enough for whatever it breaks to show
        return f"{step_s // YEAR_S:+} year"

    def damage(self):
        name = self._draw("stores", STORES)
        rig, path = self._rig, self._rig.home.path / name
        self._ledger.audit_pictures()
        with self._ledger.quiet():
            pids = [pid for node in rig.run.nodes if (pid := rig.run.pid_of(node))]
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            self._ledger.note_store_before_damage(path)
            self._strike([STORES[name]], signal.SIGKILL)
            for part in filter(Path.exists, (path, Path(f"{path}-wal"), Path(f"{path}-shm"))):
                with part.open("r+b") as file:
                    file.write(self._random.randbytes(4096))
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        named = lambda: f"{name}.damaged-" in rig.health().get("agent", {}).get("reason", "")  # noqa: E731
        rig.until(named, f"health to name {name}")
        for aside in path.parent.glob(f"{path.name}.damaged-*"):
            aside.unlink()
        return name

    def _strike(self, nodes, number):
        for node, pid in self._rig.doom(nodes).items():
            if node == "recorder":
                self._ledger.note_recorder_kill()
            os.kill(pid, number)


def run_faults(rig, seed, count, kinds):
    with rig, Ledger(rig) as ledger:
        faults, slowest = Faults(rig, ledger, seed), {}
        for number, kind in enumerate(kinds or faults.schedule(count), start=1):
            ledger.wait_for_a_mission()
            struck_s = time.monotonic()
            detail = getattr(faults, kind)()
            if kind in ("freeze_all", "fill_disk"):  # these last as long as we say
                struck_s = time.monotonic()
            rig.until(rig.is_working, f"every node to work after {kind} {detail}")
            took_s = time.monotonic() - struck_s
            slowest.setdefault(kind, []).append(took_s)
            print(f"{number:3} {kind} {detail or ''}: working after {took_s:.1f} s", flush=True)
        if isinstance(rig, WorkingRig):  # exploring has no end within its timeout
            ledger.wait_for_each_kind()
        findings = ledger.settle()
    print("\n| Fault | Times | Slowest recovery |\n|---|---|---|")
    for kind, times_s in sorted(slowest.items()):
        print(f"| {kind.replace('_', ' ')} | {len(times_s)} | {max(times_s):.1f} s |")
    print(f"\n{ledger.summary}", *findings, sep="\n")
    return not findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--mapping", action="store_true", help="explore, with no map or dock")
    parser.add_argument("--kinds", type=lambda text: text.split(","), help="these, in this order")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        rig = (MappingRig if given.mapping else WorkingRig)(given.inside, given.seed)
        sys.exit(not run_faults(rig, given.seed, given.faults, given.kinds))
    with tempfile.TemporaryDirectory() as folder:
        mounts = (
            'mount -t tmpfs -o size=64m none /dev/shm && mkdir "$0/disk" && '
            f'mount -t tmpfs -o size={DISK_MB}m none "$0/disk" && exec "$@"'
        )
        again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", folder]
        sys.exit(subprocess.run([*PRIVATE, "sh", "-c", mounts, folder, *again]).returncode)


if __name__ == "__main__":
    main()
