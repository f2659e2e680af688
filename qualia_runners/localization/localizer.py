"""Localisation in a fixed map.

The scan tracker says how the robot moves, and a Kalman filter holds that to the map. While the
robot is lost, or when the scans give cause for doubt, a search weighs every other place.
"""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.localization import global_search
from qualia_runners.localization.global_search import PoseHypothesis, apart
from qualia_runners.localization.reference_map import MatchScore, ReferenceMap
from qualia_runners.localization.scan_window import AggregatedCloud, PosedScan, pooled
from qualia_runners.scan_matching.correlative import Window
from qualia_runners.scan_matching.covariance import PoseWithCovariance, add_noise_floor
from qualia_runners.scan_matching.dead_reckoning import WIDEST_SIGMA_M
from qualia_runners.scan_matching.icp import FIRM_POINTS
from qualia_runners.scan_matching.scan_odometry import ScanOdometry, TrackingResult
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry
from qualia_runners.slam.slam import Estimate

GLIMPSES, GLIMPSE_EVERY = 12, 0.7  # metres plus radians
SOONEST, LATEST = 5, 300  # scans between searches
HINT_TRIES = 20  # scans
HINT_WINDOW = Window(1.5, 1.5, 0.8)
HINT_DOUBT = np.diag([0.3, 0.3, 0.2]) ** 2
FOUND_DOUBT = np.diag([0.05, 0.05, 0.02]) ** 2
DRIFT = np.diag([0.003, 0.003, 0.001]) ** 2  # a scan
MATCH_FLOOR = np.diag([0.015, 0.015, 0.004]) ** 2
MIN_POINTS = 20
FAIR, GOOD = 0.6, 0.85  # agreement
JOLT = 0.3  # metres plus radians between what the scans and the wheels say
PROBATION = 4.0  # metres, radians and thousands of points that bear the pose out
STRIKES = 4  # scans in a row
UNSUPPORTED_M = 4.0


@dataclass(frozen=True, eq=False)
class _Findings:
    """What a search made of the glimpses up to one taken at `track_from_base`."""

    track_from_base: Pose2
    places: list[PoseHypothesis]
    believed: PoseHypothesis | None


class Localizer:
    """With `map_from_odom`, it carries on from there. Otherwise it starts lost."""

    def __init__(
        self, grid: Grid, map_from_odom: Pose2 | None = None, *, background: bool = False
    ) -> None:
        self.why_lost = "looking for the robot in the map"
        self.is_sure = False
        """Whether the newest scan bore the pose out, and nothing is left to check."""
        self._atlas = ReferenceMap(grid)
        self._map_doubt = np.diag([grid.resolution_m / 3, grid.resolution_m / 3, 0.005]) ** 2
        self._tracker, self._wheels = ScanOdometry(), WheelOdometry()
        self._worker = ThreadPoolExecutor(1, "search") if background else None
        self._search: Future[_Findings] | None = None
        self._search_is_stale = False
        self._since_search, self._search_every = LATEST, SOONEST
        self._glimpses: deque[PosedScan] = deque(maxlen=GLIMPSES)
        self._newest: PosedScan | None = None
        self._resumed = map_from_odom
        self._hint: tuple[Pose2, int] | None = None
        self._hint_refused = False
        self._belief = PoseWithCovariance.exactly(Pose2())
        self._lost = True
        self._unchecked = self._crowded = False
        self._motion = Pose2()
        self._probation = 0.0
        self._usual_agreement = self._last_agreement = GOOD
        self._strikes, self._unsupported_m = 0, 0.0

    def set_initial_pose(self, map_from_base: Pose2) -> None:
        """Take someone's word for roughly where the robot is, if the next scans allow it.

        Unless the robot is lost, they must fit there better than at the pose in hand.
        """
        self._hint = map_from_base, HINT_TRIES

    def take_refusal(self) -> bool:
        """Whether a suggestion has been turned down since the last call."""
        refused, self._hint_refused = self._hint_refused, False
        return refused

    def track(self, observation: Observation) -> Estimate:
        fix = self._tracker.track(observation)
        step = self._wheels.step(observation)
        glimpse = PosedScan(observation.scan, fix.cloud, fix.track_from_base)
        motion = self._remember(glimpse, fix, step)
        odom_from_base = observation.odom_from_base
        if odom_from_base is None or not math.isfinite(sum(odom_from_base)):
            odom_from_base = Pose2()

        if self._resumed:
            self._believe(PoseWithCovariance(self._resumed @ odom_from_base, FOUND_DOUBT))
            self._resumed = None
            self._shake()
        if not self._lost:
            self._judge(self._follow(glimpse.seen, fix, motion, step), motion)
        self._try_hint(glimpse, motion)
        self._look_around(glimpse)

        pose, stamp_ns = self._belief.pose, observation.scan.stamp_ns
        covariance = self._belief.in_parent_axes() + self._map_doubt
        return Estimate(stamp_ns, pose, pose @ odom_from_base.inverse(), covariance, self._lost)

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(wait=False, cancel_futures=True)

    def _remember(self, glimpse: PosedScan, fix: TrackingResult, step: Pose2 | None) -> Pose2:
        """Keep the glimpses that hang together, and return the motion since the last scan."""
        last, self._newest = self._newest or glimpse, glimpse
        motion = last.pose.inverse() @ glimpse.pose
        # The tracker can always lay one corner on another. Neither wheels nor inertia go along.
        jolted = step is not None and all(
            apart(motion, other) > JOLT + apart(other, Pose2()) / 2
            for other in (step, self._motion)
        )
        self._motion = motion = step if step and jolted else motion
        if jolted or fix.misfit or glimpse.breaks_with(last):
            self._glimpses.clear()
            self._shake()
        if not self._glimpses or apart(self._glimpses[-1].pose, glimpse.pose) > GLIMPSE_EVERY:
            self._glimpses.append(glimpse)
            if self._lost:
                self._search_every = SOONEST
        return motion

    def _follow(
        self, seen: AggregatedCloud, fix: TrackingResult, motion: Pose2, step: Pose2 | None
    ) -> MatchScore:
        """Move the belief on, and correct it by the map."""
        # People who keep pace with the robot make the scans say that it stands still.
        motions = [motion] if step is None else [step, motion] if self._crowded else [motion, step]
        doubt = DRIFT + (fix.covariance if fix.is_view and not fix.jumped else 0)
        dispute = apart(motions[0], motions[-1])
        trials = [
            self._corrected(self._belief @ PoseWithCovariance(each, doubt), seen, dispute)
            for each in motions[: 2 if dispute > 0.1 else 1]
        ]
        (self._belief, tally), (other, other_tally) = trials[0], trials[-1]
        if other_tally.misfit < 0.7 * tally.misfit - MIN_POINTS / 2:
            self._belief, tally = other, other_tally
        self._crowded = tally.loose > 0.3 * tally.total
        return tally

    def _corrected(
        self, guess: PoseWithCovariance, seen: AggregatedCloud, dispute: float
    ) -> tuple[PoseWithCovariance, MatchScore]:
        surfels = self._atlas.surfels(guess.pose)
        match = surfels.match(seen.cloud, guess.pose, prior=1.0)
        sigma_m = math.sqrt(guess.covariance[0, 0] + guess.covariance[1, 1])
        surprising = match.pose.distance_m(guess.pose) > 0.03 + 2 * sigma_m
        if surprising and match.firmness < FIRM_POINTS:  # it may have caught on a moved chair
            match = surfels.match(seen.cloud, guess.pose, prior=1.0, fewest_points=math.inf)
        tally = self._atlas.tally(seen, match.pose)
        if tally.fit < MIN_POINTS / 2 or tally.agreement < FAIR:
            return guess, self._atlas.tally(seen, guess.pose)
        widened = PoseWithCovariance(
            guess.pose, guess.covariance + np.eye(3) * min(dispute / 2, 0.05) ** 2
        )
        return widened.fused(match.pose, add_noise_floor(match.information, MATCH_FLOOR)), tally

    def _judge(self, tally: MatchScore, motion: Pose2) -> None:
        """A building changes bit by bit, so only a sudden or a lasting misfit means lost."""
        telling = tally.fit + tally.against >= MIN_POINTS
        worse = tally.agreement < 0.7 * self._usual_agreement
        adverse = (telling and worse) or tally.unmapped > 0.7 * tally.total
        supported = tally.fit >= MIN_POINTS and tally.agreement >= FAIR
        if supported:
            self._unsupported_m, self._last_agreement = 0.0, tally.agreement
            self._probation = max(self._probation - apart(motion, Pose2()) - tally.fit / 1000, 0)
            if not self._probation:
                self._usual_agreement += 0.05 * (tally.agreement - self._usual_agreement)
        elif tally.total >= MIN_POINTS:  # across open floor, only the covariance grows
            self._unsupported_m += math.hypot(motion.x, motion.y)
        self._strikes = self._strikes + 1 if self._probation and adverse else 0
        self._unchecked |= telling and tally.agreement < GOOD
        if adverse:
            self._search_every = min(self._search_every, 3 * SOONEST)
        cleared = not self._probation or tally.agreement >= GOOD
        self.is_sure = supported and cleared and not (self._crowded or self._hint)

        if self._strikes >= STRIKES:
            self._lose("the scans no longer match the map")
        elif self._unsupported_m > UNSUPPORTED_M:
            self._lose("the robot has left the map, or the building has changed")
        elif np.trace(self._belief.covariance[:2, :2]) > WIDEST_SIGMA_M**2:
            self._lose("nothing has shown how far the robot has come")

    def _try_hint(self, glimpse: PosedScan, motion: Pose2) -> None:
        if self._hint is None:
            return
        hint, tries = self._hint
        hint @= motion
        places = global_search.local_search(self._atlas, pooled([glimpse]), hint, HINT_WINDOW)
        best = min(places, key=lambda p: p.tally.misfit + 5 * apart(p.match.pose, hint))
        tally = best.tally
        fits = tally.fit >= max(MIN_POINTS, 0.4 * tally.total) and tally.agreement >= 0.75
        if fits and (self._lost or self._beats_belief(best.match.pose, glimpse)):
            self._hint = None
            self._believe(_pinned(best, best.match.pose, HINT_DOUBT))
            self._unchecked = True  # a search may yet find a better place
        elif fits and apart(best.match.pose, self._belief.pose) < global_search.SAME_PLACE:
            self._hint = None
        else:
            self._hint = (hint, tries - 1) if tries > 1 else None
            self._hint_refused = self._hint is None

    def _beats_belief(self, pose: Pose2, glimpse: PosedScan) -> bool:
        seen = pooled([*self._glimpses, glimpse])
        there, here = (
            global_search.refine(self._atlas, seen, at) for at in (pose, self._belief.pose)
        )
        return there.beats(here)

    def _look_around(self, glimpse: PosedScan) -> None:
        self._since_search += 1
        due = self._since_search >= self._search_every and len(glimpse.seen.cloud) >= MIN_POINTS
        if due and not self._search and (self._lost or self._unchecked):
            self._search_is_stale = self._unchecked = False
            self._since_search, self._search_every = 0, min(2 * self._search_every, LATEST // 6)
            question = [*self._glimpses, glimpse], None if self._lost else self._belief.pose
            if self._worker:
                self._search = self._worker.submit(self._searched, *question)
            else:
                self._heed(self._searched(*question), glimpse)
        if self._search and self._search.done():
            findings, self._search = self._search.result(), None
            if not self._search_is_stale:
                self._heed(findings, glimpse)

    def _searched(self, glimpses: list[PosedScan], believed: Pose2 | None) -> _Findings:
        seen = pooled(glimpses)
        here = global_search.refine(self._atlas, seen, believed) if believed else None
        unbeatable = here is not None and here.tally.misfit <= global_search.LEAD
        places = [] if unbeatable else global_search.search_everywhere(self._atlas, seen)
        return _Findings(glimpses[-1].pose, places, here)

    def _heed(self, findings: _Findings, glimpse: PosedScan) -> None:
        places, since = findings.places, findings.track_from_base.inverse() @ glimpse.pose
        if findings.believed is None:
            if only := global_search.unique_best(places):
                self._believe(_pinned(only, only.match.pose @ since, FOUND_DOUBT))
            elif places and places[0].is_convincing():
                self.why_lost = "several places look like this one: drive on, or send initialpose"
            else:
                self.why_lost = "no place fits well enough yet: drive on, or send initialpose"
        elif places and places[0].beats(findings.believed) and places[0].is_convincing():
            pose = places[0].match.pose @ since
            sigma_m = math.sqrt(np.trace(self._belief.covariance[:2, :2]))
            if apart(pose, self._belief.pose) < global_search.SAME_PLACE + 3 * sigma_m:
                self._believe(_pinned(places[0], pose, FOUND_DOUBT))
            else:
                self._lose("another place fits the scans better")
        else:
            self._search_every = LATEST

    def _shake(self) -> None:
        """The robot may have been moved, so hold the next scans to a higher standard."""
        self._probation, self._search_every = PROBATION, SOONEST
        self._unchecked = self._search_is_stale = True
        self._usual_agreement = min(self._usual_agreement, self._last_agreement)

    def _believe(self, belief: PoseWithCovariance) -> None:
        self._belief, self._lost, self._search_is_stale = belief, False, True
        self._probation, self._unchecked = 0.0, False
        self._strikes, self._unsupported_m = 0, 0.0
        self._usual_agreement = self._last_agreement = GOOD

    def _lose(self, why: str) -> None:
        self._lost, self.is_sure, self.why_lost = True, False, why
        self._search_is_stale = True
        self._since_search, self._search_every = 0, SOONEST


def _pinned(place: PoseHypothesis, pose: Pose2, doubt: Floats) -> PoseWithCovariance:
    """A pose with `doubt` left only in the directions that the match says nothing of."""
    return PoseWithCovariance(
        pose, PoseWithCovariance(pose, doubt).narrowed(place.match.information) + MATCH_FLOOR
    )


def warm_up() -> None:
    """Compile or load every kernel, so that no scan waits for it."""
    cells = np.pad(np.full((40, 40), FREE, np.int8), 1, constant_values=OCCUPIED)
    localiser = Localizer(Grid(cells, 0.1, (-2.1, -2.1)))
    bearings = np.linspace(-3, 3, 90)
    room = 2 / np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))
    for _ in range(2):
        localiser.track(Observation(Scan(0, (0.0, 0.0), bearings, room, 1.0), Pose2()))
