"""A mission queue on a real store, with no ROS."""

from functools import reduce

from qualia_braid.fold import BraidState, observe
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MissionStore

STAIRS = Zone(rings=[[MapPose(x=x, y=y) for x, y in ((4, 4), (6, 4), (6, 6), (4, 6))]])
SITE = Site(places={"home": MapPose(x=0, y=0), "desk": MapPose(x=1, y=2)}, zones={"stairs": STAIRS})
KINDS = MissionKinds(Settings())
GOTO = MissionRequest(kind="goto", place="desk")
ARMED, AT_REST = Conditions(), Conditions(at_rest=True)


class PowerCutError(Exception):
    pass


class Rig:
    """A queue that can be restarted, and the events that the agent would fold: each key once."""

    def __init__(self, folder):
        self.path, self.events, self.reports_to_cut = folder / "missions.sqlite", {}, None
        self.store = None
        self.start("one")

    def start(self, run_id, conditions=ARMED):
        if self.store:
            self.store.close()
        self.store = MissionStore(self.path, run_id)
        self.queue = MissionQueue(self.store, self._report, conditions)

    def _report(self, event, key):
        if self.reports_to_cut == 0:
            self.reports_to_cut = None
            raise PowerCutError
        if self.reports_to_cut:
            self.reports_to_cut -= 1
        self.events.setdefault(key, event)

    def submit(self, order=GOTO, key=None, **how):
        return self.queue.submit(KINDS.validate(order), SITE, key, **how).id

    def statuses(self):
        return [entry.status for entry in self.store.recent(1000)]

    def codes(self):
        return [entry.code for entry in self.store.recent(1000)]

    def open_in_the_braid(self):
        return reduce(
            lambda s, e: observe(s, e, 0), self.events.values(), BraidState("")
        ).open_mission_ids
