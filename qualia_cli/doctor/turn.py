"""Compares a turn as odometry tells it with the same turn as the scan matcher sees it."""

import math

from qualia_cli.doctor.findings import TURN, Finding
from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.readings import Reading
from qualia_core.sensors.scans import Observation
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_runners.scan_matching.scan_odometry import ScanOdometry

ENOUGH_DEG, MIN_DEG, STILL_DEG = 180, 60, 10
GOOD_ERROR, BAD_ERROR = 0.1, 0.25
MIN_MATCHED = 0.8
ON_THE_SPOT_M = 0.25  # the widest turning radius, allowing for a base frame that is off the axle
_AGAIN = "run it again near some walls, and turn the robot left by half a turn, slowly"


class Turn:
    """The user is asked to turn left. Without that, a mirrored lidar and a mirrored odometry
    would look the same."""

    def __init__(self, settings: Settings) -> None:
        # Deskewing would bend the scans by the very odometry that is on trial.
        lidar = settings.lidar.model_copy(update={"sweep": "instant"})
        self._synchronizer = ScanOdomSynchronizer(settings.model_copy(update={"lidar": lidar}))
        self._tracker = ScanOdometry()
        self._yaws: tuple[float, float] | None = None
        self._scans = self._matched = 0
        self._seen_deg = self._said_deg = self._driven_m = 0.0
        self._odom_from_base = Pose2()

    @property
    def is_enough(self) -> bool:
        return abs(self._seen_deg) >= ENOUGH_DEG

    def add(self, reading: Reading) -> None:
        for observation in self._synchronizer.add(reading):
            fix = self._tracker.track(Observation(observation.scan, None))
            self._scans += 1
            if not fix.matched or fix.jumped or observation.odom_from_base is None:
                self._yaws = None
                continue
            self._matched += 1
            yaws = fix.track_from_base.yaw, observation.odom_from_base.yaw
            if self._yaws:
                self._seen_deg += math.degrees(wrap(yaws[0] - self._yaws[0]))
                self._said_deg += math.degrees(wrap(yaws[1] - self._yaws[1]))
                self._driven_m += observation.odom_from_base.distance_m(self._odom_from_base)
            self._yaws, self._odom_from_base = yaws, observation.odom_from_base

    def judge(self) -> Finding:
        seen, said = self._seen_deg, self._said_deg
        both = f"the scans turned {_worded(seen)} and odometry {_worded(said)}"
        if self._matched <= MIN_MATCHED * self._scans:
            matched = f"only {self._matched} of {self._scans} scans could be matched"
            return TURN.warning(f"not tested: {matched}", _AGAIN)
        turned = math.radians(max(abs(seen), abs(said)))
        if turned >= math.radians(MIN_DEG) and self._driven_m > ON_THE_SPOT_M * turned:
            return TURN.failed(
                f"the robot drove {self._driven_m:.1f} m to turn {math.degrees(turned):.0f}°, a "
                f"radius of {self._driven_m / turned:.2f} m: it did not turn on the spot",
                "run it again with no forward speed. If the base cannot turn on the spot, as with "
                "Ackermann steering, Qualia cannot drive it",
            )
        if max(abs(seen), abs(said)) < MIN_DEG:
            return TURN.warning(f"not tested: {both}, which is too little", _AGAIN)
        if abs(said) < STILL_DEG:
            return TURN.failed(
                f"{both}: odometry's heading does not change",
                "turn it by its wheels, not by lifting it; then check the encoders and the gyro",
            )
        if abs(seen) < STILL_DEG:
            return TURN.failed(
                f"{both}: the scans do not turn",
                "see that the wheels grip the floor, and that the lidar is not repeating one scan",
            )
        if seen < 0 < said:
            return TURN.failed(
                f"{both}: if you turned left, the scans are mirrored",
                "the lidar is upside down, or its driver lists the beams backwards: add a roll of "
                "3.1416 to its transform, or flip the driver's `inverted` setting",
            )
        if said < 0 < seen:
            return TURN.failed(
                f"{both}: if you turned left, odometry has the wrong sign",
                "swap the left and right encoders in the base's driver, or invert its gyro's z",
            )
        return _judge_scale(said / seen, both, turned_left=seen > 0)


def _judge_scale(scale: float, both: str, *, turned_left: bool) -> Finding:
    if (error := abs(scale - 1)) > GOOD_ERROR:
        return (TURN.failed if error > BAD_ERROR else TURN.warning)(
            f"{both}: odometry's turns are {scale:.2f} times the true ones",
            f"if the wheels gripped as usual, multiply the wheel separation in the base's driver "
            f"by {scale:.2f}",
        )
    if not turned_left:
        return TURN.warning(
            f"{both}: they agree, but if you turned left, both are mirrored",
            "run it again, turning left; if this stays, swap the wheels and turn the lidar over",
        )
    return TURN.ok(both)


def _worded(turn_deg: float) -> str:
    return (
        f"{abs(turn_deg):.0f}° {'left' if turn_deg > 0 else 'right'}" if round(turn_deg) else "0°"
    )
