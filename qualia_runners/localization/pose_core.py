"""The `pose` node without ROS: SLAM or localization for a run, and the files that they keep."""

from collections.abc import Sequence
from dataclasses import replace

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_core.sensors.scans import Observation
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_core.state.site import Dock
from qualia_runners.localization import last_pose
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.localization.last_pose import LastPoseStore
from qualia_runners.localization.localizer import Localizer
from qualia_runners.localization.pose_log import PoseLog
from qualia_runners.localization.trail import trail_through
from qualia_runners.localization.waking import Guesses
from qualia_runners.slam.slam import Estimate, LostReason, Slam

TRAIL_KEY_SCANS, TRAIL_LOGGED_POSES = 4000, 20_000  # either is most of a kilometre


class PoseCore:
    def __init__(self, run: Run, docks: Sequence[Dock] = (), *, background: bool = False) -> None:
        is_replay = run.source == "player"  # its robot is another, and its scans are finite
        self._log = PoseLog(run.folder, every_scan=is_replay)
        self._last_poses: list[LastPoseStore] = []
        if not is_replay and (run.extend or not run.map_path):  # for the maps that it saves
            path = run.folder / last_pose.FILE
            self._last_poses.append(LastPoseStore(path, background=background))

        self._core: Slam | Localizer
        self.starts_lost = False
        self._trail_taken_at: int | None = None
        if run.map_path:
            grid, map_from_odom = given_map.load(run), self._log.map_from_odom()
            guesses = Guesses(None if self._log.has_poses() else run.initial_pose, None, docks)
            if not is_replay:
                last_pose.prune(run.home)
                path = last_pose.path_for(run.home, run.map_path)
                self._last_poses.append(store := LastPoseStore(path, grid, background=background))
                guesses = replace(guesses, last=store.load())
            self.starts_lost = map_from_odom is None
            if run.extend:
                self._core = ContinuedSlam(
                    grid,
                    map_from_odom,
                    run.graph_path,
                    guesses=guesses,
                    background=background,
                    parks=not is_replay,
                )
            else:
                self._core = Localizer(grid, map_from_odom, guesses=guesses, background=background)
        else:
            self._core = Slam(run.graph_path, background=background, parks=not is_replay)
        self.slam = self._core if isinstance(self._core, Slam) else None
        self.localizer = self._core if isinstance(self._core, Localizer | ContinuedSlam) else None

    @property
    def why_lost(self) -> LostReason:
        return self._core.why_lost

    def track(self, observation: Observation, last_odometry: Pose2 | None = None) -> Estimate:
        """`last_odometry` stands in for a scan's own, if odometry has stopped."""
        estimate = self._core.track(observation)
        if not observation.odom_from_base and last_odometry:
            map_from_odom = estimate.map_from_base @ last_odometry.inverse()
            estimate = replace(estimate, map_from_odom=map_from_odom)
        if self.localizer:
            self._log.append(estimate)
        for store in self._last_poses:
            store.update(observation, estimate)
        return estimate

    def take_trail(self) -> Floats | None:
        """The path driven, as `trail_through` gives it, unless it is as at the last call."""
        source = self.slam or self._log
        if source.position_count == self._trail_taken_at:
            return None
        self._trail_taken_at = source.position_count
        return trail_through(source.positions(TRAIL_KEY_SCANS if self.slam else TRAIL_LOGGED_POSES))

    def finish(self) -> Trajectory:
        """At the end of the run."""
        return self.slam.finish() if self.slam else self._log.trajectory()

    def close(self) -> None:
        for store in self._last_poses:
            store.close()
        self._core.close()
