"""Active localization: a lost robot turns and drives slowly, so that its scans show more.

It has no map, so it steers by the newest scan and odometry alone. The guard has the last word.
"""

import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, REST, Floats, Pose2, Velocity, wrap
from qualia_core.missions import Mission
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.settings import Settings
from qualia_core.state.site import Site

WAIT_S = 5.0  # standing still gives the last pose and the docks their chance
SPEED_MPS, CREEP_MPS, TURN_RADPS = 0.15, 0.06, 0.5
TIGHT_M = 0.3  # anything this near to the body at the start may be a dock
TURN_GAP_M, SIDE_GAP_M, END_GAP_M = 0.05, 0.1, 0.3
MIN_LEG_M, MAX_LEG_M, SIGHT_M = 0.3, 2.5, 4.0
VISITED_M = 1.0
STALLED_S = 3.0
HEADINGS = np.radians(np.arange(-180, 180, 3))
LANE_RAD = math.radians(20)

SEEKING_S = 180.0  # how long a search may take

Moves = Generator[Velocity, None, None]


class Seeker:
    """Runs a search for as long as the broker says that a mission is waiting for one."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._mission_id = settings, ""
        self._search: ActiveSearch | None = None

    def on_mission(self, mission: Mission) -> None:
        if mission.seeking != (mission.id == self._mission_id):
            self._mission_id, self._search = mission.id if mission.seeking else "", None

    def step(
        self,
        now_ns: int,
        observation: Observation,
        site: Site,
        *,
        may_move: bool,
        charging: bool = False,
    ) -> Velocity | None:
        """Call for each scan while the robot has no pose. None if it is not to search."""
        if not (self._mission_id and may_move) or site.zones:
            self._search = None
            return None
        self._search = self._search or ActiveSearch(self._settings)
        return self._search.step(now_ns, observation, charging=charging)


class ActiveSearch:
    """One search. It ends at rest after `SEEKING_S`, even if the broker has gone."""

    def __init__(self, settings: Settings) -> None:
        self._footprint = footprint = Footprint(settings.robot)
        self._may_reverse = settings.navigation.max_reverse_mps > 0
        self._ends_m = {way: float((way * footprint.outline()[:, 0]).max()) for way in (1, -1)}
        self._visited: list[complex] = []
        self._moves = self._run()
        self._scan: Scan
        self._is_charging = False
        self._odometry, self._now_s, self._end_s = Pose2(), 0.0, math.inf

    def step(self, now_ns: int, observation: Observation, *, charging: bool = False) -> Velocity:
        """Call once for each scan."""
        if observation.odom_from_base is None or observation.scan.empty:
            return REST
        self._scan, self._odometry = observation.scan, observation.odom_from_base
        self._now_s, self._is_charging = now_ns / NS_PER_S, charging
        self._end_s = min(self._end_s, self._now_s + SEEKING_S)
        return next(self._moves) if self._now_s < self._end_s else REST

    def _run(self) -> Moves:
        yield from self._wait(WAIT_S)
        while not (yield from self._leave()):
            yield from self._wait(1.0)
        if not self._is_seen(HEADINGS).all():
            yield from self._turn(math.tau)
        while True:
            heading, length_m = self._choose_leg()
            if length_m < MIN_LEG_M:
                yield from self._turn(math.pi / 2)
                yield from self._wait(1.0)
                continue
            goal = self._odometry @ Pose2(yaw=heading) @ Pose2(length_m)
            yield from self._turn(heading)
            yield from self._drive(1, length_m, SPEED_MPS, SIDE_GAP_M)
            self._visited.append(complex(goal.x, goal.y))  # also if it was not reached
            yield REST

    def _leave(self) -> Generator[Velocity, None, bool]:
        """Go straight out of a tight spot, since a turn would scrape a dock. Whether it is out.

        A dock may be below the lidar's plane, or nearer than its least range. So the way is away
        from what is near, even if the other looks open.
        """
        x, y = self._scan.hits.T
        near_x = x[self._footprint.gap_m(x, y) < TIGHT_M]
        ahead, behind = (np.count_nonzero(way * near_x > self._ends_m[way]) for way in (1, -1))
        if self._is_charging and ahead == behind:  # on a dock, and no telling at which end
            return False
        if not len(near_x) and self._is_seen(np.array([math.pi]))[0]:
            return True
        if ahead and behind and self._is_clear_of_docks():  # across a corridor
            return True
        way, start = -1 if ahead > behind else 1, self._odometry
        if way > 0 or self._may_reverse:
            yield from self._drive(way, TIGHT_M, CREEP_MPS, 0.0, end_gap_m=TIGHT_M / 3)
        return start.distance_m(self._odometry) > TIGHT_M / 3 or self._is_clear_of_docks()

    def _is_clear_of_docks(self) -> bool:
        sees_both_ends = self._is_seen(np.array([0, math.pi])).all()
        return bool(sees_both_ends) and self._least_gap_m() > TIGHT_M / 2 and not self._is_charging

    def _choose_leg(self) -> tuple[float, float]:
        """The heading and length of a long lane that leads somewhere new."""
        headings = HEADINGS if self._can_turn() else np.zeros(1)
        rooms_m = self._rooms_m(headings, SIDE_GAP_M) - self._ends_m[1] - END_GAP_M
        lengths_m = np.minimum(rooms_m, MAX_LEG_M)
        x, y, yaw = self._odometry
        self._visited.append(complex(x, y))
        ends = complex(x, y) + lengths_m * np.exp(1j * (yaw + headings))
        novelty_m = np.minimum(np.abs(ends[:, None] - self._visited).min(axis=1), 2 * VISITED_M)
        scores = 2 * novelty_m + 0.5 * rooms_m - 0.2 * np.abs(headings)
        best = int(np.where(lengths_m < MIN_LEG_M, -math.inf, scores).argmax())
        return float(headings[best]), float(lengths_m[best])

    def _wait(self, duration_s: float) -> Moves:
        until_s = self._now_s + duration_s
        while self._now_s < until_s:
            yield REST

    def _turn(self, angle: float) -> Moves:
        moved_s, yaw = self._now_s, self._odometry.yaw
        left, direction = abs(angle), math.copysign(1, angle)
        while left > 0.02 and self._can_turn() and self._now_s - moved_s < STALLED_S:
            yield Velocity(0.0, direction * min(TURN_RADPS, 0.15 + left))
            if abs(turned := wrap(self._odometry.yaw - yaw)) > 0.01:
                left, moved_s, yaw = left - direction * turned, self._now_s, self._odometry.yaw

    def _drive(
        self,
        way: int,
        length_m: float,
        speed_mps: float,
        side_gap_m: float,
        *,
        end_gap_m: float = END_GAP_M,
    ) -> Moves:
        """Straight on, or straight back if `way` is -1, for as long as the lane is clear."""
        start = last = self._odometry
        moved_s, lane = self._now_s, np.array([0.0 if way > 0 else math.pi])
        while start.distance_m(self._odometry) < length_m and self._now_s - moved_s < STALLED_S:
            if self._rooms_m(lane, side_gap_m / 2)[0] < self._ends_m[way] + end_gap_m:
                return
            yield Velocity(way * speed_mps, 0.0)
            if last.distance_m(self._odometry) > 0.01:
                last, moved_s = self._odometry, self._now_s

    def _rooms_m(self, headings: Floats, side_gap_m: float) -> Floats:
        """How far each lane is clear, from the base's origin. Zero where the lidar is blind."""
        x, y = self._scan.hits.T
        cos, sin = np.cos(headings)[:, None], np.sin(headings)[:, None]
        along, aside = x * cos + y * sin, np.abs(y * cos - x * sin)
        in_lane = (along > 0) & (aside < self._footprint.half_width_m + side_gap_m)
        rooms_m = np.where(in_lane, along, SIGHT_M).min(axis=1, initial=SIGHT_M)
        return np.where(self._is_seen(headings), rooms_m, 0.0)

    def _is_seen(self, headings: Floats) -> NDArray[np.bool_]:
        """Whether the lidar has beams on both sides of each heading."""
        scan = self._scan
        offsets = wrap(scan.bearings[~np.isnan(scan.ranges)] - headings[:, None])
        left, right = (((side > 0) & (side < LANE_RAD)).any(axis=1) for side in (offsets, -offsets))
        return np.asarray(left & right)

    def _can_turn(self) -> bool:
        footprint = self._footprint
        nearest_m = np.hypot(*self._scan.hits.T).min(initial=math.inf)
        return footprint.is_disc or bool(nearest_m > footprint.reach_m + TURN_GAP_M)

    def _least_gap_m(self) -> float:
        return float(self._footprint.gap_m(*self._scan.hits.T).min(initial=math.inf))
