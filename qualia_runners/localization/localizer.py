"""Localization in a fixed map.

A Kalman filter predicts with scan odometry and corrects with scan-to-map ICP. While the robot is
lost, or when the scans match poorly, a global search scores every other pose.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.state.site import Dock
from qualia_runners.localization import global_search
from qualia_runners.localization.global_search import MIN_POINTS, SAME_POSE, pose_distance
from qualia_runners.localization.local_frame import LocalFrame
from qualia_runners.localization.reference_map import MatchScore, ReferenceMap
from qualia_runners.localization.relocalization import Search
from qualia_runners.localization.scan_window import PosedScan, aggregate
from qualia_runners.localization.waking import Guesses, Lead, Source, Waking, near_hint
from qualia_runners.scan_matching.covariance import PoseWithCovariance, add_noise_floor, posterior
from qualia_runners.scan_matching.icp import STRONG_SUPPORT, Match
from qualia_runners.scan_matching.scan_odometry import ScanOdometry, TrackingResult
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry
from qualia_runners.slam.dead_reckoning import MAX_SIGMA_M
from qualia_runners.slam.slam import Estimate, LostReason, odometry_or_identity

WINDOW_SCANS, WINDOW_SPACING = 12, 0.7  # metres plus radians
MIN_SEARCH_GAP, MAX_SEARCH_GAP = 5, 300  # scans between searches
MAX_STANDING_GAP = 3000  # a search from the same spot seldom finds anything new
INITIAL_POSE_TRIES = 20  # scans
INITIAL_COVARIANCE = np.diag([0.3, 0.3, 0.2]) ** 2
SEARCH_COVARIANCE = np.diag([0.05, 0.05, 0.02]) ** 2
PROCESS_NOISE = np.diag([0.003, 0.003, 0.001]) ** 2  # per scan
MATCH_FLOOR = np.diag([0.015, 0.015, 0.004]) ** 2
FAIR_RATIO, GOOD_RATIO = 0.6, 0.85  # inlier ratios
MAX_MOTION_ERROR = 0.3  # metres plus radians
VERIFICATION = 4.0  # after a possible kidnap: metres + radians + thousands of inliers to check
MAX_FAILURES = 4  # scans in a row
MAX_UNSUPPORTED_M = 4.0
NO_GUESSES = Guesses()


class Localizer:
    """With `map_from_odom`, it continues from that pose. Otherwise it starts lost."""

    def __init__(
        self,
        grid: Grid,
        map_from_odom: Pose2 | None = None,
        *,
        guesses: Guesses = NO_GUESSES,
        background: bool = False,
    ) -> None:
        self.source: Source | None = None
        """How the robot was last found."""
        self.why_lost = LostReason.SEARCHING
        self.is_confident = False
        """Whether the newest scan supported the pose, and no check is pending."""
        self._frame = LocalFrame.of(grid)  # of every pose that is kept here
        self._reference = ReferenceMap(self._frame.local_grid(grid))
        self._waking = Waking(grid, self._reference, guesses)
        self._map_covariance = np.diag([grid.resolution_m / 3, grid.resolution_m / 3, 0.005]) ** 2
        self._scan_odometry, self._wheels = ScanOdometry(), WheelOdometry()
        self._worker = ThreadPoolExecutor(1, "search") if background else None
        self._search: tuple[Search, Future[Lead | LostReason | None]] | None = None
        self._standing_gap: float = MIN_SEARCH_GAP
        self._scans = 0
        self._since_waking = Pose2()
        self._since_search, self._search_every = MAX_SEARCH_GAP, MIN_SEARCH_GAP
        self._window: deque[PosedScan] = deque(maxlen=WINDOW_SCANS)
        self._newest: PosedScan | None = None
        self._resumed = self._frame.local_pose(map_from_odom) if map_from_odom else None
        self._initial_pose: tuple[Pose2, int] | None = None
        self._refused = False
        self._pose = PoseWithCovariance.exactly(Pose2())
        self._lost = True
        self._needs_search = self._crowded = self._has_tried_lead = False
        self._motion = Pose2()
        self._verifying = 0.0  # how much of `VERIFICATION` is left
        self._usual_ratio = self._last_ratio = GOOD_RATIO
        self._failures, self._unsupported_m = 0, 0.0

    def set_initial_pose(self, map_from_base: Pose2) -> None:
        """Set a rough pose, which is accepted only if the next scans match there.

        Unless the robot is lost, they must match better there than at the current pose.
        """
        self._initial_pose = self._frame.local_pose(map_from_base), INITIAL_POSE_TRIES

    def set_docks(self, docks: Sequence[Dock]) -> None:
        self._waking.docks = Guesses(docks=docks).shifted(self._frame).docks

    def take_refusal(self) -> bool:
        """Whether an initial pose has been refused since the last call."""
        refused, self._refused = self._refused, False
        return refused

    def track(self, observation: Observation) -> Estimate:
        # 1. Estimate the motion from the scans and from the wheels, and detect a kidnap.
        tracking, step = self._scan_odometry.track(observation), self._wheels.step(observation)
        scan = PosedScan(observation.scan, tracking.cloud, tracking.track_from_base)
        motion = self._update_window(scan, tracking, step)
        self._since_waking @= motion
        odom_from_base = odometry_or_identity(observation)
        if self._resumed:
            self._reset_pose(PoseWithCovariance(self._resumed @ odom_from_base, SEARCH_COVARIANCE))
            self._resumed = None
            self._start_verification()

        # 2. Run the Kalman filter against the map, and decide whether the robot is lost.
        if not self._lost:
            score = self._update_filter(scan, tracking, motion, step)
            self._update_lost_state(score, motion)

        # 3. Relocalize: try the operator's pose and the guesses, and start or collect a search.
        self._try_initial_pose(scan, motion)
        self._poll_search(scan, self._try_guesses(scan, observation.odom_from_base))

        pose, stamp_ns = self._frame.map_pose(self._pose.pose), observation.scan.stamp_ns
        covariance = self._pose.in_parent_axes() + self._map_covariance
        map_from_odom, in_doubt = pose @ odom_from_base.inverse(), self._failures > 0
        return Estimate(stamp_ns, pose, map_from_odom, covariance, self._lost, in_doubt)

    def close(self) -> None:
        self._cancel_search()
        if self._worker:
            self._worker.shutdown(wait=False, cancel_futures=True)

    def _update_window(
        self, scan: PosedScan, tracking: TrackingResult, step: Pose2 | None
    ) -> Pose2:
        """Keep a window of consistent scans, and return the motion since the last scan."""
        last, self._newest = self._newest or scan, scan
        motion = last.pose.inverse() @ scan.pose
        # Reject a match that disagrees with both odometry and the previous motion.
        implausible = step is not None and all(
            pose_distance(motion, other) > MAX_MOTION_ERROR + pose_distance(other, Pose2()) / 2
            for other in (step, self._motion)
        )
        self._motion = motion = step if step and implausible else motion
        if implausible or tracking.conflicting or scan.is_discontinuous(last):
            self._window.clear()
            self._start_verification()
        if not self._window or pose_distance(self._window[-1].pose, scan.pose) > WINDOW_SPACING:
            self._window.append(scan)
            self._standing_gap = MIN_SEARCH_GAP
            if self._lost:
                self._search_every = MIN_SEARCH_GAP
        return motion

    def _update_filter(
        self, scan: PosedScan, tracking: TrackingResult, motion: Pose2, step: Pose2 | None
    ) -> MatchScore:
        """Predict and correct. If the two odometries disagree, try both and keep the better."""
        # In a crowd, prefer the wheels: people who move with the robot hide its motion.
        motions = [motion] if step is None else [step, motion] if self._crowded else [motion, step]
        noise = tracking.covariance if tracking.is_key_scan and not tracking.jumped else 0
        gap = pose_distance(motions[0], motions[-1])
        trials = [
            self._correct(self._pose @ PoseWithCovariance(each, PROCESS_NOISE + noise), scan, gap)
            for each in motions[: 2 if gap > 0.1 else 1]
        ]
        (self._pose, score), (other, other_score) = trials[0], trials[-1]
        if other_score.cost < 0.7 * score.cost - MIN_POINTS / 2:
            self._pose, score = other, other_score
        self._crowded = score.dynamic > 0.3 * score.total
        return score

    def _correct(
        self, guess: PoseWithCovariance, scan: PosedScan, odometry_gap: float
    ) -> tuple[PoseWithCovariance, MatchScore]:
        surfels, points = self._reference.surfels(guess.pose), scan.points
        match = surfels.match(points.cloud, guess.pose, prior=1.0)
        unexpected = match.pose.distance_m(guess.pose) > 0.03 + 2 * guess.sigma_m
        if unexpected and match.support < STRONG_SUPPORT:  # it may have matched a moved chair
            match = surfels.match(points.cloud, guess.pose, prior=1.0, min_support=math.inf)
        score = self._reference.score(points, match.pose)
        if score.inliers < MIN_POINTS / 2 or score.inlier_ratio < FAIR_RATIO:
            return guess, self._reference.score(points, guess.pose)
        inflation = np.eye(3) * min(odometry_gap / 2, 0.05) ** 2
        prior = PoseWithCovariance(guess.pose, guess.covariance + inflation)
        return prior.fused(match.pose, add_noise_floor(match.information, MATCH_FLOOR)), score

    def _update_lost_state(self, score: MatchScore, motion: Pose2) -> None:
        """Buildings change gradually, so only a sudden or a persistent mismatch means lost."""
        informative = score.inliers + score.outliers >= MIN_POINTS
        worse = score.inlier_ratio < 0.7 * self._usual_ratio
        failed = (informative and worse) or score.unmapped > 0.7 * score.total
        supported = score.inliers >= MIN_POINTS and score.inlier_ratio >= FAIR_RATIO
        if supported:
            self._unsupported_m, self._last_ratio = 0.0, score.inlier_ratio
            moved = pose_distance(motion, Pose2())
            self._verifying = max(self._verifying - moved - score.inliers / 1000, 0)
            if not self._verifying:
                self._usual_ratio += 0.05 * (score.inlier_ratio - self._usual_ratio)
        elif score.total >= MIN_POINTS:  # in open space, only the covariance grows
            self._unsupported_m += math.hypot(motion.x, motion.y)
        self._failures = self._failures + 1 if self._verifying and failed else 0
        self._needs_search |= informative and score.inlier_ratio < GOOD_RATIO
        if failed:
            self._search_every = min(self._search_every, 3 * MIN_SEARCH_GAP)
        verified = not self._verifying or score.inlier_ratio >= GOOD_RATIO
        self.is_confident = supported and verified and not (self._crowded or self._initial_pose)

        if self._failures >= MAX_FAILURES:
            self._set_lost(LostReason.KIDNAPPED)
        elif self._unsupported_m > MAX_UNSUPPORTED_M:
            self._set_lost(LostReason.OFF_MAP)
        elif np.trace(self._pose.covariance[:2, :2]) > MAX_SIGMA_M**2:
            self._set_lost(LostReason.UNCERTAIN)

    def _try_initial_pose(self, scan: PosedScan, motion: Pose2) -> None:
        if self._initial_pose is None:
            return
        initial, tries = self._initial_pose
        initial @= motion
        best = near_hint(self._reference, self._waking.points([scan]), initial)
        if best and (self._lost or self._beats_current(best.match.pose, scan)):
            self._initial_pose, self.source = None, Source.GIVEN
            self._reset_pose(_pose_from_match(best.match, best.match.pose, INITIAL_COVARIANCE))
            self._needs_search = True  # a search may still find a better pose
        elif best and pose_distance(best.match.pose, self._pose.pose) < SAME_POSE:
            self._initial_pose = None
        else:
            self._initial_pose = (initial, tries - 1) if tries > 1 else None
            self._refused = self._initial_pose is None

    def _beats_current(self, pose: Pose2, scan: PosedScan) -> bool:
        points = aggregate([*self._window, scan])
        there = global_search.refine(self._reference, points, pose)
        return there.beats(global_search.refine(self._reference, points, self._pose.pose))

    def _try_guesses(self, scan: PosedScan, odometry: Pose2 | None) -> Lead | None:
        """Returns a guess that the scans bear out, but that a search must still confirm."""
        self._scans += 1
        if self._scans >= INITIAL_POSE_TRIES and not (self._search and self._search[0].lead):
            self._refused |= self._waking.drop_given()
        if not self._lost or not (self._is_search_due or self._scans % MIN_SEARCH_GAP == 0):
            return None
        lead = self._waking.lead([*self._window, scan], self._since_waking, odometry)
        if lead and lead.is_certain:
            self._accept(lead, Pose2())
            return None
        if lead and not self._has_tried_lead:  # it must not wait for a search of a large map
            self._cancel_search()
            self._has_tried_lead, self._since_search = True, MAX_STANDING_GAP
        return lead

    @property
    def _is_search_due(self) -> bool:
        gap = max(self._search_every, self._standing_gap)
        return not self._search and self._since_search >= gap

    def _poll_search(self, scan: PosedScan, lead: Lead | None) -> None:
        is_wanted = self._lost or self._needs_search
        if is_wanted and self._is_search_due and len(scan.points.cloud) >= MIN_POINTS:
            self._needs_search, self._since_search = False, 0
            self._search_every = min(2 * self._search_every, MAX_SEARCH_GAP // 6)  # back off
            self._standing_gap = min(2 * self._standing_gap, MAX_STANDING_GAP)
            scans, current = [*self._window, scan], None if self._lost else self._pose.pose
            search = Search(self._reference, self._waking, scans, self._since_waking, current, lead)
            if self._worker:
                self._search = search, self._worker.submit(search.run)
            else:
                self._apply(search, search.run(), scan)
        if self._search and self._search[1].done():
            (search, result), self._search = self._search, None
            self._apply(search, result.result(), scan)
        self._since_search += 1

    def _apply(self, search: Search, result: Lead | LostReason | None, scan: PosedScan) -> None:
        motion, current = search.scans[-1].pose.between(scan.pose), self._pose
        if result is None:
            self._search_every, self._standing_gap = MAX_SEARCH_GAP, math.inf
        elif isinstance(result, LostReason):
            self.why_lost = result
        elif self._lost or (
            pose_distance(result.pose @ motion, current.pose) < SAME_POSE + 3 * current.sigma_m
        ):
            self._accept(result, motion)
        else:
            self._set_lost(LostReason.BETTER_MATCH)

    def _accept(self, lead: Lead, motion: Pose2) -> None:
        self._refused |= self._waking.drop_given() and lead.source is not Source.GIVEN
        prior = INITIAL_COVARIANCE if lead.source is Source.GIVEN else SEARCH_COVARIANCE
        self._reset_pose(_pose_from_match(lead.hypothesis.match, lead.pose @ motion, prior))
        self._needs_search = lead.source is not Source.SEARCH and not lead.is_certain
        self.source = lead.source

    def _cancel_search(self) -> None:
        if self._search:
            self._search[0].cancelled.set()
            self._search = None

    def _start_verification(self) -> None:
        """The robot may have been kidnapped, so check the next scans more strictly."""
        self._verifying, self._search_every = VERIFICATION, MIN_SEARCH_GAP
        self._needs_search, self._has_tried_lead = True, False
        self._cancel_search()
        self._usual_ratio = min(self._usual_ratio, self._last_ratio)

    def _reset_pose(self, pose: PoseWithCovariance) -> None:
        self._pose, self._lost = pose, False
        self._cancel_search()
        self._waking.on_found()
        self._verifying, self._needs_search = 0.0, False
        self._failures, self._unsupported_m = 0, 0.0
        self._usual_ratio = self._last_ratio = GOOD_RATIO

    def _set_lost(self, why: LostReason) -> None:
        self._lost, self.is_confident, self.why_lost = True, False, why
        self._cancel_search()
        self._since_search, self._has_tried_lead = 0, False
        self._search_every = self._standing_gap = MIN_SEARCH_GAP


def _pose_from_match(match: Match, pose: Pose2, prior: Floats) -> PoseWithCovariance:
    """A pose that keeps the `prior` covariance only in directions that the match leaves free."""
    return PoseWithCovariance(pose, posterior(prior, match.information) + MATCH_FLOOR)


def warm_up() -> None:
    """Compile or load every kernel, so that no scan waits for it."""
    cells = np.pad(np.full((40, 40), FREE, np.int8), 1, constant_values=OCCUPIED)
    localizer = Localizer(Grid(cells, 0.1, (-2.1, -2.1)))
    bearings = np.linspace(-3, 3, 90)
    room = 2 / np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))
    for _ in range(2):
        localizer.track(Observation(Scan(0, (0.0, 0.0), bearings, room, 1.0), Pose2()))
