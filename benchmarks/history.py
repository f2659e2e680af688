"""What a page of missions, a page of River and a search cost, in a new home and in a full one."""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from qualia_agent.journal import MAX_EVENTS, Journal
from qualia_agent.mission_history import MissionHistory
from qualia_agent.river.river import River
from qualia_braid.events import EvidenceSealed
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import MissionProgress
from qualia_core.state.home import Home
from qualia_core.state.site import Site
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MISSIONS_KEPT, MissionStore

SEALS = MAX_EVENTS // MISSIONS_KEPT - 2  # for each mission, so that both stores end up full
FAILED = MissionProgress(outcome="failed", reason="the way stayed blocked", code="blocked")


def fill(home, journal, missions):
    def report(event, key):
        journal.dispatch(event, time.time_ns(), key)

    with closing(MissionStore(home.missions, "run")) as store:
        queue = MissionQueue(store, report, Conditions(unix_ns=time.time_ns(), pose=Pose2()))
        for number in range(missions):
            mission = queue.submit(GotoRequest(kind="goto", x=number, y=0), Site(), source="cli")
            queue.on_report(mission.id, FAILED)
            for seal in range(SEALS):
                report(EvidenceSealed(sha256=f"{number:032}{seal:032}"), f"seal/{number}/{seal}")


def cpu_ms(job):
    started_s = time.process_time()
    job()
    return 1000 * (time.process_time() - started_s)


def measure(home, missions):
    run = SimpleNamespace(id="run", home=home, started_unix_ns=0)
    with closing(Journal(home.journal, run.id)) as journal:
        fill(home, journal, missions)
        with closing(River(run, journal)) as river:
            parts_ms = [cpu_ms(river.catch_up)]
            while river.behind:
                parts_ms.append(cpu_ms(river.catch_up))
            history = MissionHistory(home, run.id)
            jobs = {
                "the newest 50 missions": partial(history.page, 50),
                "the oldest 50 missions": partial(history.page, 50, 51),
                "50 rows of River": partial(river.page, "", 50),
                "a search that finds the oldest mission": partial(river.page, "(0.00, blocked"),
                "the same search again": partial(river.page, "(0.00, blocked"),
            }
            print(f"{missions:,} missions and {journal.sequence:,} events, in ms of CPU")
            for name, job in jobs.items():
                print(f"  {name}: {cpu_ms(job):.1f}")
            print(
                f"  reading the journal, once: {sum(parts_ms):.0f}, in parts of {max(parts_ms):.0f}"
            )
            print(f"  the search found {len(river.page('(0.00, blocked').rows)}")
    print(f"  river.sqlite: {(home.path / 'river.sqlite').stat().st_size / 1e6:.1f} MB")


def main():
    for missions in map(int, sys.argv[1:] or (100, MISSIONS_KEPT)):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # where an fsync costs nothing
            measure(Home(Path(folder)), missions)


if __name__ == "__main__":
    main()
