"""Turns the scans of a moving robot into the `MovingObstacle`s that a controller is given."""

import cmath

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.navigation.robot_state import MovingObstacle
from qualia_runners.tracking.ego_motion import EgoMotion
from qualia_runners.tracking.tracker import Tracker


class MovingObstacleTracker:
    """Tracks in a frame of its own, so that a jump of the map or of odometry is not motion."""

    def __init__(self) -> None:
        self._tracker = Tracker()
        self._ego_motion = EgoMotion(self._tracker.without_moving)
        self._odom_from_own = Pose2()
        self._stamp_ns = 0

    def update(self, observation: Observation) -> None:
        scan, tracker, ego = observation.scan, self._tracker, self._ego_motion
        self._stamp_ns = scan.stamp_ns
        if tracker.is_due(scan):
            pose = ego.track(observation, trust_rest=tracker.is_aligned)
            tracker.update(scan, pose, ego.motion, is_matched=ego.is_matched)
            self._odom_from_own = (observation.odom_from_base or Pose2()) @ pose.inverse()

    def obstacles(self, frame_from_odom: Pose2) -> tuple[MovingObstacle, ...]:
        """What moves, at the time of the last scan. Without odometry, `odom` is the base."""
        tracks = self._tracker.confirmed(self._stamp_ns)
        if not len(tracks):
            return ()
        x, y, yaw = frame_from_odom @ self._odom_from_own
        rotation = cmath.rect(1, yaw)
        positions = (tracks["position"] * rotation + complex(x, y)).view(float).reshape(-1, 2)
        velocities = (tracks["velocity"] * rotation).view(float).reshape(-1, 2)
        covariances = np.zeros((len(tracks), 4, 4))
        for axis in (0, 1):
            covariances[:, axis, axis] = tracks["pp"]
            covariances[:, axis, axis + 2] = covariances[:, axis + 2, axis] = tracks["pv"]
            covariances[:, axis + 2, axis + 2] = tracks["vv"]
        ids, radii_m = tracks["id"].tolist(), tracks["radius_m"].tolist()
        return tuple(map(MovingObstacle, ids, positions, velocities, radii_m, covariances))


def warm_up() -> None:
    """Compile or load every kernel, so that no scan waits for it."""
    tracker, bearings = MovingObstacleTracker(), np.linspace(-3, 3, 90)
    for count in range(2):
        scan = Scan(count * 100 * NS_PER_MS, (0.0, 0.0), bearings, np.ones(90), 1.0)
        tracker.update(Observation(scan, None))
