"""What the replay and the MCAP of an hour-long mission cost, through the agent's own server.

python -m benchmarks.replay [--minutes N]

The cores drive a patrol among people, and one minute of its evidence is sealed over and over.
"""

import argparse
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.controls import control_routes
from qualia_agent.http.routes.replay import replay_routes
from qualia_agent.http.server import Server
from qualia_agent.teleop import Teleop
from qualia_arena_recorder.segment import messages_in
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.settings import load_settings
from qualia_core.state import flags
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_runners.missions.store import MissionStore

MINUTE_NS = 60 * 10**9
WINDOW_MS, OUTLINE_MS = 10_000, 120_000  # as the page asks
DOWNLOAD = """import httpx, sys
with httpx.stream("GET", sys.argv[1], timeout=600, trust_env=False) as answer:
    print(sum(map(len, answer.raise_for_status().iter_raw())))
"""


def record(folder, minutes):
    from benchmarks.audit.trial import Trial
    from qualia_core.missions import MissionRequest
    from qualia_sim.buildings import generate

    trial = Trial(folder / "short", generate(0), 0, day={"people": True})
    while not trial.mission_id or trial.mission.is_open:
        if not trial.mission_id and trial.world.now_ns > 4e9:
            route = [{"x": x, "y": y} for x, y, _ in trial.places(4)]
            trial.submit(MissionRequest(kind="patrol", waypoints=route, laps=99, timeout_s=125))
        trial.stack.tick()
    mission = trial.mission
    trial.stack.close()

    run = trial.stack.run.model_copy(update={"home": Home(folder / "home")})
    run.save()
    with closing(MissionStore(run.home.missions, run.id)) as missions:
        missions.write([mission])
    with closing(EvidenceStore(trial.home)) as short, closing(EvidenceStore(run.home)) as store:
        first, middle, last = (entry.path for entry in short.catalog.entries()[:3])
        copies = [(middle, number) for number in range(minutes - 1)]
        for path, number in [(first, 0), *copies, (last, minutes - 2)]:
            segment = store.begin(run.id)
            for each in messages_in(path):
                segment.write(replace(each, received_ns=each.received_ns + number * MINUTE_NS))
            store.seal(segment)


def readers():
    """The CPU seconds and the peak MB of each reader process."""
    for task in Path("/proc/self/task").iterdir():
        for pid in (task / "children").read_text().split():
            with suppress(OSError, TypeError):
                if b"qualia_agent.replay" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
                    yield sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), peak_mb(pid)


def peak_mb(pid="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-6


def serve(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings = load_settings(flags={"agent.port": free.getsockname()[1]})
    run = run.model_copy(update={"settings": settings, "shm_name": "no-arena"})
    switch = flags.ArmSwitch(run)
    guard = SimpleNamespace(
        read=switch.read, latch_stop=switch.latch_stop, complete_stop=switch.store_stop_or_warn
    )
    routers = replay_routes(run), control_routes(run, guard, Teleop(print, 1), None)
    return Server(create_app(run.home, routers), run), settings.agent.local_address


def measure(run, http):
    with closing(MissionStore(run.home.missions, run.id)) as missions:
        route = f"/missions/{missions.recent(1)[0].id}"

    def get(part, **query):
        return http.get(f"{route}/replay{part}", params=query).raise_for_status()

    def timed(name, work, count=1):
        cpu_s, started_s = sum(cpu for cpu, _ in readers()), time.monotonic()
        size = sum(len(answer.content) for answer in work())
        [(used_s, most_mb)], wall_s = readers(), time.monotonic() - started_s
        each = wall_s / count, (used_s - cpu_s) / count, most_mb, size / count / 1e6
        print("| {} | {:.2f} | {:.2f} | {:.0f} | {:.2f} |".format(name, *each))

    def window(from_ms):
        return get("/window", from_ms=from_ms, to_ms=from_ms + WINDOW_MS)

    def opening():
        extent.update((answer := get("")).json())
        yield from (answer, first := window(extent["to_ms"] - WINDOW_MS))
        yield get("/map", at_ms=first.json()["map"][0][0])

    def stop_ms():
        started_s = time.monotonic()
        http.post("/stop").raise_for_status()
        took_ms = (time.monotonic() - started_s) * 1000
        time.sleep(0.05)
        return took_ms

    extent, idle_ms = {}, [stop_ms() for _ in range(40)]
    before_mb = peak_mb()
    print("| | s | Reader's CPU, s | Its peak MB | MB sent |\n|---|---|---|---|---|")
    timed("The first picture", opening)
    from_ms, to_ms = extent["from_ms"], extent["to_ms"]
    starts_ms = range(from_ms, to_ms - WINDOW_MS, (to_ms - from_ms) // 20)
    timed("A jump to another time", lambda: map(window, starts_ms), len(starts_ms))
    spans = ({"from_ms": ms, "to_ms": ms + OUTLINE_MS} for ms in range(from_ms, to_ms, OUTLINE_MS))
    timed("The whole timeline", lambda: (get("/outline", **span) for span in spans))

    command = [sys.executable, "-c", DOWNLOAD, f"{http.base_url}{route}/evidence"]
    others, seen, busy_ms, started_s = set(readers()), set(), [], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        while download.poll() is None:
            busy_ms.append(stop_ms())
            seen |= set(readers()) - others
        size_mb, wall_s = int(download.stdout.read()) / 1e6, time.monotonic() - started_s
    print("| The MCAP | {:.2f} | {:.2f} | {:.0f} | {:.2f} |\n".format(wall_s, *max(seen), size_mb))
    print(f"The mission lasts {(to_ms - from_ms) / 60e3:.0f} min.", end=" ")
    print(f"The server and its client grew by {peak_mb() - before_mb:.0f} MB.")
    for name, times_ms in (("when idle", idle_ms), ("during the download", busy_ms)):
        median_ms = statistics.median(times_ms)
        print(f"POST /stop {name}: median {median_ms:.1f} ms, at most {max(times_ms):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--folder", type=Path, help="keeps the evidence for the next time")
    parser.add_argument("--record-only", action="store_true")
    options = parser.parse_args()
    if options.record_only:
        return record(options.folder, options.minutes)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if not (folder / "home").exists():  # in a process of its own, to keep this one's peak low
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--folder", str(folder)]
            subprocess.run([*again, "--record-only"], check=True)
        run = Run.load(next(folder.glob("home/runs/*")))
        server, address = serve(run)
        with httpx.Client(base_url=address, timeout=600, trust_env=False) as http:
            measure(run, http)
        server.stop()
        while server.is_serving:
            time.sleep(0.05)
    return None


if __name__ == "__main__":
    main()
