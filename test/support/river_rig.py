"""River on real stores, with a broker's core that reports to the journal, and a clock to set."""

from contextlib import closing

from qualia_agent.journal import Journal
from qualia_agent.river.observer import Now, Observer
from qualia_agent.river.river import River
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress
from qualia_core.state.site import MapPose, Site
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MissionStore


def run_mission(run, journal, place, unix_ns, **outcome):
    """A goto that ends at its place a second after it was sent, or with no `outcome` stays open."""
    site = Site(places={place: MapPose(x=1, y=2)})
    with closing(MissionStore(run.home.missions, run.id)) as store:
        now = Conditions(unix_ns=unix_ns)
        queue = MissionQueue(store, lambda event, key: journal.dispatch(event, unix_ns, key), now)
        queue.site = lambda: site
        mission = queue.submit(GotoRequest(kind="goto", place=place), site, source="page")
        if outcome:
            queue.tick(1, Conditions(unix_ns=unix_ns + NS_PER_S, pose=Pose2(1, 2)))
            queue.on_report(mission.id, MissionProgress(**outcome))
        return mission


class RiverRig:
    def __init__(self, run):
        self.now_s, self.mission = 0.0, None
        self._open(run)

    def _open(self, run):
        self.run, self.journal = run, Journal(run.home.journal, run.id)
        self.river = River(run, self.journal)
        self.observer = Observer(run, self.river, self._now, lambda: self.mission)

    def _now(self):
        self.now_s += 1e-3
        return Now(self.run.started_unix_ns + round(self.now_s * NS_PER_S), self.now_s)

    def restart(self, run=None):
        self.close()
        self._open(run or self.run)

    def report(self, event, key=None):
        self.journal.dispatch(event, self._now().unix_ns, key)

    def send(self, place, **outcome):
        self.now_s += 2
        self.mission = run_mission(self.run, self.journal, place, self._now().unix_ns, **outcome)
        self.now_s += 2

    def rows(self, query=""):
        """Oldest first."""
        return self.river.page(query, 500).rows[::-1]

    def titles(self, query=""):
        return [row.title for row in self.rows(query) if row.kind != "run_started"]

    def close(self):
        self.observer.finish()
        self.river.close()
        self.journal.close()
