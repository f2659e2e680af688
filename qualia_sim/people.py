"""Simulated people, as a lidar at shin height sees them: two legs that stride, or one disc."""

from abc import ABC, abstractmethod

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2

PERSON_RADIUS_M, LEG_RADIUS_M = 0.18, 0.06
STEP_S = 0.5  # each leg stands for this long, and then swings for as long
HALF_STANCE_M = 0.09  # from the body's centre line to a leg
TURNING_MPS = 0.2  # anyone slower keeps facing the same way

Centres = dict[int, complex]
"""Where each person is, as x + iy, by their id."""


class Gait:
    """One leg stands still while the other swings, to land half a step ahead of the body."""

    def __init__(self, centre: complex, velocity: complex, swung_s: float) -> None:
        self._facing = velocity / abs(velocity) if velocity else 1 + 0j
        self._side, self._left_s = 1j, STEP_S - swung_s  # of the swinging leg, and of its swing
        apart = velocity * (swung_s - STEP_S / 2) + self._side * self._facing * HALF_STANCE_M
        self.standing, self.swinging = centre - apart, centre + apart

    @property
    def legs(self) -> tuple[complex, complex]:
        """The left one, and the right."""
        left_swings = self._side == 1j
        return (self.swinging, self.standing) if left_swings else (self.standing, self.swinging)

    def advance(self, centre: complex, velocity: complex, duration_s: float) -> None:
        if abs(velocity) > TURNING_MPS:
            self._facing = velocity / abs(velocity)
        swung_s = min(duration_s, self._left_s)
        ahead = velocity * (self._left_s - swung_s + STEP_S / 2)
        landing = centre + ahead + self._side * self._facing * HALF_STANCE_M
        self.swinging += (landing - self.swinging) * swung_s / self._left_s
        self._left_s -= swung_s
        if self._left_s < 1e-6:
            self.standing, self.swinging = self.swinging, self.standing
            self._side, self._left_s = -self._side, STEP_S


class People(ABC):
    """A subclass says where people walk. They block beams, but never the robot's body."""

    def __init__(self, *, legs: bool, radius_m: float = PERSON_RADIUS_M) -> None:
        self.centres: Centres = {}
        self.discs: Floats = np.empty((0, 3))
        """Rows of x, y and radius."""
        self.owners: list[int] = []
        """The person that each disc belongs to."""
        self.touching: set[int] = set()
        """Those who are in contact with the robot."""
        self._legs, self._radius_m = legs, radius_m
        self._gaits: dict[int, Gait] = {}

    @abstractmethod
    def walk(self, robot: Pose2, speed_mps: float, duration_s: float) -> Centres:
        """Where everyone is after a time step."""

    def advance(self, robot: Pose2, speed_mps: float, duration_s: float) -> None:
        before, self.centres = self.centres, self.walk(robot, speed_mps, duration_s)
        if not self._legs:
            self.owners = list(self.centres)
            self.discs = _discs(list(self.centres.values()), self._radius_m)
            return
        gaits = {}
        for person, centre in self.centres.items():
            velocity = (centre - before.get(person, centre)) / duration_s
            if gait := self._gaits.get(person):
                gait.advance(centre, velocity, duration_s)
            elif person in before:  # a gait starts in mid-stride, so it needs a velocity
                gait = Gait(centre, velocity, person * 0.618 % 1 * STEP_S)
            if gait:
                gaits[person] = gait
        self._gaits = gaits
        self.owners = [person for person in gaits for _ in range(2)]
        legs = [leg for gait in gaits.values() for leg in gait.legs]
        self.discs = _discs(legs, LEG_RADIUS_M)


def _discs(centres: list[complex], radius_m: float) -> Floats:
    points = np.array(centres, complex)
    return np.column_stack((points.real, points.imag, np.full(len(points), radius_m)))
