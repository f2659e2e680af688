"""BARN (Perille et al., 2020): a Jackal with no map crosses a field of cylinders."""

import json
from functools import cache

import shapely

from benchmarks import DATA
from benchmarks.navigation.trial import NavigationTrial, Score, mean
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings

WORLDS = 300
ROOM = shapely.box(-12, -6, 8, 20)  # on bare ground the scan would be empty before the goal
MOVED_M = 0.1  # the clock starts once the robot is this far from its start
JACKAL = {
    "robot.footprint": (0.254, 0.215, -0.254, 0.215, -0.254, -0.215, 0.254, -0.215),
    "robot.max_speed_mps": 2.0,
    "robot.max_turn_radps": 4.0,
    "robot.max_accel_mps2": 4.0,
    "robot.max_turn_accel_radps2": 8.0,
    "sim.command_delay_s": 0.05,
    "sim_lidar.view_deg": 270.0,
    "sim_lidar.beams": 720,
    "sim_lidar.range_max_m": 30.0,
    "sim_lidar.x_m": 0.12,
}
SLUGGISH = JACKAL | {
    "robot.max_accel_mps2": 2.0,
    "robot.max_turn_accel_radps2": 4.0,
    "sim.command_delay_s": 0.1,
    "sim.response_lag_s": 0.1,
    "sim.turn_fraction": 0.85,
}


@cache
def dataset():
    return json.loads((DATA / "barn/worlds.json").read_text())


def cylinders(world):
    """The centres that a world's `rows` encode."""
    rows = [int(row, 16) for row in world["rows"].split()]
    return [
        (-4.425 + 0.15 * k, 0.075 + 0.15 * j)
        for j, row in enumerate(rows)
        for k in range(row.bit_length())
        if row >> k & 1
    ]


def barn_score(path_m, time_s):
    """Of a run that arrived untouched. The best is 0.5."""
    optimal_s = path_m / 2
    return optimal_s / min(max(time_s, 2 * optimal_s), 8 * optimal_s)


class BarnTrial(NavigationTrial):
    def __init__(self, number, *, sluggish=False, config=None):
        self._barn = barn = dataset()
        self._world = barn["worlds"][number]
        settings = load_settings(config, SLUGGISH if sluggish else JACKAL)
        start, posts = Pose2(*barn["start"]), cylinders(self._world)
        name = f"barn-{number}" + "-sluggish" * sluggish
        super().__init__(name, settings, number, ROOM, 1.0, start, posts, barn["radius_m"])
        self.go_to(Pose2(*barn["goal"]), barn["limit_s"])
        self._waited_s, self._has_moved = 0.0, False

    @property
    def has_arrived(self):
        return self.world.truth.distance_m(self.goals[0]) <= self._barn["goal_tolerance_m"]

    @property
    def is_over(self):
        return super().is_over or self.has_arrived

    def tick(self):
        super().tick()
        self._has_moved |= self.world.truth.distance_m(self.world.start) >= MOVED_M
        if not self._has_moved:
            self._waited_s = self.time_s

    def score(self):
        touched, time_s = self.referee.touched, self.time_s - self._waited_s
        passed = self.has_arrived and not touched
        score = barn_score(self._world["path_m"], time_s) if passed else 0.0
        return Score(self.name, passed, touched, time_s, score, f"score {score:.3f}, {self.note}")


def summary(scores):
    return (
        f"{sum(each.passed for each in scores)} of {len(scores)} arrived, "
        f"{sum(each.touched for each in scores)} touched; "
        f"score {mean(each.figure for each in scores):.4f}"
    )
