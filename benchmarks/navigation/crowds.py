"""A 0.2 m disc crosses recorded pedestrians (UCY, Lerner et al., 2007), who never give way."""

import math
from functools import cache

import numpy as np
import shapely

from benchmarks import DATA
from benchmarks.navigation.referee import least_distance_m
from benchmarks.navigation.trial import TICK_S, NavigationTrial, Score, mean
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import load_settings
from qualia_sim.recorded_people import RecordedPeople, Tracks

ROUTES = {
    "zara02": ((-2 - 9j, -2 + 3j), (-5.5 - 7j, 2 + 0j)),
    "students03": ((3 + 7j, 13 + 7j), (8 + 2j, 8 + 12j)),
}
CROSSINGS = 40
RADIUS_M = 0.2  # of the robot, and of a person's body
SPEED_MPS, ACCEL_MPS2 = 1.2, 1.0
CLEAR_START_M, ARRIVED_M = 1.2, 0.3
NEWCOMER_S = 1.0  # a contact does not count for someone who appeared less than this long before
SPARE_S = 40  # of the recording, after the last start
LIMIT_RATIO = 6  # of the ideal time
MARGIN_M, PILLAR_M = 5, 0.5


@cache
def tracks_of(scene):
    return Tracks.load(DATA / f"crowds/ucy_{scene}.csv")


def crossing(scene, number, later_s=0.0):
    """Its start, goal and time. Times are evenly spread, and the four ways take turns."""
    tracks = tracks_of(scene)
    start, goal = ROUTES[scene][number // 2 % 2][:: -1 if number % 2 else 1]
    due_s = np.linspace(tracks.first_s, tracks.last_s - SPARE_S, CROSSINGS)[number] + later_s
    time_s = round(due_s / TICK_S) * TICK_S
    while any(abs(person - start) < CLEAR_START_M for person in tracks.at(time_s).values()):
        time_s += TICK_S
    return start, goal, time_s


def room_round(tracks):
    """Walls 5 m beyond the tracks, and six pillars between, for scan matching."""
    left, bottom = np.floor(tracks.rows[:, 2:].min(axis=0)) - MARGIN_M
    right, top = np.ceil(tracks.rows[:, 2:].max(axis=0)) + MARGIN_M
    pillars = [(left + 1, bottom + 7), (left + 1, top - 9), (right - 1.5, bottom + 10)]
    pillars += [(right - 1.5, top - 6), (left + 9, bottom + 1), (right - 11, top - 1.5)]
    boxes = [shapely.box(x, y, x + PILLAR_M, y + PILLAR_M) for x, y in pillars]
    return shapely.box(left, bottom, right, top) - shapely.union_all(boxes)


def ideal_time_s(length_m, speed_mps):
    """From rest, flat out, to the line that ends a crossing."""
    return (length_m - ARRIVED_M) / speed_mps + speed_mps / ACCEL_MPS2 / 2


class CrowdTrial(NavigationTrial):
    """With `legs` the lidar sees legs, and the robot must miss both them and the body above."""

    def __init__(self, scene, number, *, legs=False, speed_mps=SPEED_MPS, later_s=0.0, config=None):
        flags = {"robot.radius_m": RADIUS_M, "robot.max_speed_mps": speed_mps}
        flags |= {"robot.max_accel_mps2": ACCEL_MPS2, "sim_lidar.range_max_m": 25.0}
        tracks, (start, goal, from_s) = tracks_of(scene), crossing(scene, number, later_s)
        pose = Pose2(start.real, start.imag, float(np.angle(goal - start)))
        name, settings = f"{scene}-{number}" + "-legs" * legs, load_settings(config, flags)
        super().__init__(name, settings, number, room_round(tracks), PILLAR_M, pose)
        self.crowd = RecordedPeople(tracks, from_s, legs=legs, radius_m=RADIUS_M)
        self.world.scene.people, self._legs = self.crowd, legs
        self._ideal_s = ideal_time_s(abs(goal - start), speed_mps)
        self.go_to(Pose2(goal.real, goal.imag), LIMIT_RATIO * self._ideal_s)
        self.contacts = {}
        """When each person was first touched, and the robot's speed then."""
        self.least_gap_m = math.inf
        self._appeared_s = {
            person: tracks.rows[tracks.rows[:, 1] == person, 0].min() - from_s
            for person in tracks.at(from_s)
        }
        self._offsets, self._excused = {}, set()

    @property
    def has_arrived(self):
        return self.world.truth.distance_m(self.goals[0]) <= ARRIVED_M

    @property
    def is_over(self):
        return super().is_over or self.has_arrived

    def tick(self):
        super().tick()
        if not self.contacts:
            bodies = [(each.real, each.imag, RADIUS_M) for each in self.crowd.centres.values()]
            self.people = bodies + self.crowd.discs.tolist() * self._legs
            self.pictured_at = self.world.truth
        for person, gap_m in self._gaps_m().items():
            is_new = self.time_s - self._appeared_s.setdefault(person, self.time_s) < NEWCOMER_S
            if gap_m > 0:
                self._excused.discard(person)
            elif is_new:
                self._excused.add(person)  # until that contact ends
            if not (is_new or person in self._excused):
                self.least_gap_m = min(self.least_gap_m, gap_m)
                if gap_m <= 0:
                    speed_mps = self.track[-2].distance_m(self.track[-1]) / TICK_S
                    self.contacts.setdefault(person, (self.time_s, speed_mps))

    def score(self):
        touched = bool(self.contacts) or self.referee.touched
        ratio = self.time_s / self._ideal_s if self.has_arrived else math.nan
        notes = [f"time ratio {ratio:.2f}, least gap {100 * max(self.least_gap_m, 0):.0f} cm"]
        notes += [
            f"person {person} at {time_s:.1f} s and {speed_mps:.1f} m/s"
            for person, (time_s, speed_mps) in self.contacts.items()
        ]
        notes += [self.outcome.reason] if self.outcome and not self.has_arrived else []
        passed = self.has_arrived and not touched
        return Score(self.name, passed, touched, self.time_s, ratio, "; ".join(notes))

    def _gaps_m(self):
        """Each person's least gap over the last tick, in which everything moves straight."""
        robot, parts = complex(*self.world.truth[:2]), {}
        for person, centre in self.crowd.centres.items():
            parts[person, 0] = centre - robot, RADIUS_M
        if self._legs:
            for i, (x, y, radius_m) in enumerate(self.crowd.discs.tolist()):
                parts[self.crowd.owners[i], 1 + i % 2] = complex(x, y) - robot, radius_m
        gaps_m = {}
        for key, (offset, radius_m) in parts.items():
            gap_m = least_distance_m(self._offsets.get(key, offset), offset) - radius_m - RADIUS_M
            gaps_m[key[0]] = min(gap_m, gaps_m.get(key[0], math.inf))
        self._offsets = {key: offset for key, (offset, _) in parts.items()}
        return gaps_m


class BlindTrial(CrowdTrial):
    """The baseline: flat out at the goal, with no sensor and no guard."""

    def drive(self):
        bearing = np.angle(complex(*(self.world.truth.inverse() @ self.goals[0])[:2]))
        self.world.command(Velocity(self.settings.robot.max_speed_mps, 2 * float(bearing)))
        self.world.step()


def summary(scores):
    arrived = [each for each in scores if not math.isnan(each.figure)]
    return (
        f"{sum(each.passed for each in scores)} of {len(scores)} arrived untouched, "
        f"{sum(each.touched for each in scores)} touched; "
        f"time ratio {mean(each.figure for each in arrived):.3f} over {len(arrived)} arrivals"
    )
