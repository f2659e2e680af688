"""A cart with no map drives through tight spots, and must stop on each goal, facing its way."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.navigation.tight_cases import CELL_M, case
from benchmarks.navigation.trial import TICK_S, NavigationTrial, Score
from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.settings import load_settings
from qualia_runners.slam.slam import Slam

CASES = 50
LIMIT_S = 90  # for each goal
WITHIN_M, WITHIN_DEG = 0.05, 5.0
REST_MPS, REST_RADPS = 0.01, 0.02


class TurnedSlam(Slam):
    """Its map is turned about the start, so that walls do not line up with the cells."""

    def __init__(self, yaw):
        super().__init__()
        self._turn = Pose2(yaw=yaw)

    def track(self, *arguments, **options):
        estimate = super().track(*arguments, **options)
        return replace(
            estimate,
            map_from_base=self._turn @ estimate.map_from_base,
            map_from_odom=self._turn @ estimate.map_from_odom,
        )

    def take_update(self):
        if not (update := super().take_update()):
            return None
        poses = [self._turn @ Pose2(*pose) for pose in update.poses]
        return replace(update, poses=np.reshape(poses, (-1, 3)))


class TightTrial(NavigationTrial):
    def __init__(self, number, *, config=None):
        self.case = each = case(number)
        settings, turn = load_settings(config, each.settings), Pose2(yaw=each.grid_yaw)
        super().__init__(each.name, settings, number, each.floor, CELL_M, each.route[0])
        self.slam, self.world.base.odom_from_base = TurnedSlam(turn.yaw), turn
        self.plan_from_map @= turn.inverse()
        self.arrivals = []
        """At each `completed`: the errors on the map, in m and degrees, and if it was at rest."""
        self.go_to(each.goals[0], LIMIT_S, with_heading=True)

    def tick(self):
        super().tick()
        if len(self.arrivals) < len(self.goals) and self.outcome:
            self._judge_arrival()

    def score(self):
        good = [is_good_arrival(*arrival) for arrival in self.arrivals]
        passed = sum(good) == len(self.case.goals) and not self.referee.touched
        notes = [
            f"{100 * off_m:.1f} cm and {off_deg:.1f}° off" + ", STILL MOVING" * (not at_rest)
            for off_m, off_deg, at_rest in self.arrivals
        ]
        note = "; ".join([*notes, self.note])
        return Score(self.name, passed, self.referee.touched, self.time_s, math.nan, note)

    def _judge_arrival(self):
        if self.outcome.status != "completed":
            return
        x, y, yaw = self.goals[-1].inverse() @ self.plan_from_map @ self.state.map_from_base
        before, now = self.track[-2:]
        at_rest = (
            before.distance_m(now) <= REST_MPS * TICK_S
            and abs(wrap(now.yaw - before.yaw)) <= REST_RADPS * TICK_S
        )
        self.arrivals.append((math.hypot(x, y), abs(math.degrees(yaw)), at_rest))
        if len(self.goals) < len(self.case.goals):
            self.go_to(self.case.goals[len(self.goals)], LIMIT_S, with_heading=True)


def is_good_arrival(off_m, off_deg, at_rest):
    return off_m <= WITHIN_M and off_deg <= WITHIN_DEG and at_rest


def summary(scores):
    return (
        f"{sum(each.passed for each in scores)} of {len(scores)} passed, "
        f"{sum(each.touched for each in scores)} touched"
    )
