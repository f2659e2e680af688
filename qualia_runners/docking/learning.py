"""Learns a dock from the scans of a robot that stands on it."""

import math
from collections.abc import Sequence

import numpy as np

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.settings import Settings
from qualia_core.state.site import MAX_DOCK_POINTS, Dock, MapPose
from qualia_runners.docking.failures import DockFailure
from qualia_runners.docking.lane import Lane, nose_m
from qualia_runners.docking.range_profile import MAX_STEP_M, NOISE_M, Positions, RangeProfile
from qualia_runners.navigation.tolerances import MARGIN_M

LEARNING_S, MIN_SCANS = 3.0, 8
STILL_M, STILL_RAD = 0.003, 0.005
NEAR_M, CLEARLY_NEARER_M = 0.3, 0.08  # from the robot's end to the dock
SHAPE_RADII_M = (0.21, 0.27, 0.35, 0.45, 0.6)
BACKDROP_M, WINGS_M = 0.8, 0.25
DEPTH_WEIGHT = 2.0  # so that the wall behind a dock is the last to be taken for part of it
LEG_M, BESIDE_M = 0.25, 0.06
MIN_FACE_M = 0.06  # of surface that faces the way in, and so shows from the staging pose
MAX_TESTED_POINTS = 120
VIEW_FROM_M, MIN_IN_VIEW = 0.4, 0.7
OFF_M, OFF_RAD = 0.05, math.radians(9)  # no pose that is this far off may fit the scan
CONTRADICTIONS = 2  # points on open floor
# The fraction of its points on a surface. Sliding along a wall, many may land in shadows. Turned
# about one of two small surfaces, half stay put.
FITS_SLID, FITS_TURNED = 0.35, 0.65
CELL_M, ON_SURFACE_M = 0.005, 0.013
SHIFTS_M, TURNS = np.arange(-12, 13) * 0.0125, np.radians(np.arange(-18, 19, 3))

ADVICE = (
    "Stand something with corners on the dock, such as a box 30 cm wide and 10 cm deep, tall "
    "enough for the lidar to hit"
)


class ScansAtRest:
    """Collects scans, and starts again if the robot moves."""

    def __init__(self) -> None:
        self._scans: list[Scan] = []
        self._pose: Pose2 | None = None
        self._has_moved = False

    @property
    def is_complete(self) -> bool:
        scans = self._scans
        return (
            len(scans) >= MIN_SCANS
            and scans[-1].stamp_ns - scans[0].stamp_ns >= LEARNING_S * NS_PER_S
        )

    def add(self, observation: Observation) -> None:
        pose = observation.odom_from_base or Pose2()
        if not (self._pose and self._pose.is_near(pose, STILL_M, STILL_RAD)):
            self._has_moved, self._pose, self._scans = bool(self._pose), pose, []
        self._scans.append(observation.scan)

    def take(self, sensor_problem: str = "") -> list[Scan]:
        """Raises `RefusedError` if there are too few."""
        if len(self._scans) >= MIN_SCANS and (self.is_complete or not self._has_moved):
            return self._scans
        if self._has_moved:
            raise _refusal("the robot is moving: let it stand on the dock")
        raise _refusal(
            f"{sensor_problem or 'too few scans came'}. If the lidar is off on the dock, set "
            "docking.dock_command"
        )


def learn_dock(
    scans: Sequence[Scan], map_from_base: Pose2, settings: Settings, backwards: bool | None = None
) -> Dock:
    """From `ScansAtRest`, or from no scans if a command docks. Raises `RefusedError`."""
    pose = MapPose(**map_from_base._asdict())
    if settings.docking.dock_command:
        return Dock(pose=pose, backwards=bool(backwards))
    if not settings.navigation.max_reverse_mps:
        raise _refusal(DockFailure.CANNOT_REVERSE.value)
    footprint = Footprint(settings.robot)
    profile = RangeProfile(scans, footprint)
    ends = [_End(profile, footprint, sign) for sign in (1, -1)]
    end = _nearer(*ends) if backwards is None else ends[backwards]
    shape, backdrop = end.learn(settings.lidar.blind_sectors_deg)
    dock = Dock(pose=pose, backwards=end.sign < 0, shape=_pairs(shape), backdrop=_pairs(backdrop))
    _check_way_out(dock, profile, footprint)
    return dock


def _check_way_out(dock: Dock, profile: RangeProfile, footprint: Footprint) -> None:
    """A robot that is blind behind backs out only as far as it needs to turn on the spot."""
    if dock.backwards or footprint.is_disc or profile.has_beams(np.array([math.pi]), known=True)[0]:
        return
    turning_at = -Lane(dock, footprint).clear_m
    for surface in profile.surfaces(abs(turning_at - profile.lidar) + 2 * footprint.reach_m):
        lacking_m = footprint.reach_m + MARGIN_M - np.abs(surface - turning_at).min()
        if lacking_m > 0 and abs(surface[-1] - surface[0]) >= LEG_M:
            raise _refusal(
                "the robot could not turn after leaving the dock, and is blind behind: move the "
                f"dock {math.ceil(100 * lacking_m) + 5} cm further from what is beside it"
            )


def warnings_about(dock: Dock, *, charging: bool | None) -> list[str]:
    warnings = []
    if (width_m := max((abs(y) for _, y in dock.shape), default=0)) > SHAPE_RADII_M[2]:
        warnings.append(
            f"the dock is recognised by what stands up to {width_m:.1f} m to its side: "
            "if that is moved, add the dock again"
        )
    if charging is False:
        warnings.append("the battery is not charging: check that the robot is on the contacts")
    return warnings


class _End:
    """What the lidar sees at the robot's front or, with a sign of -1, at its back."""

    def __init__(self, profile: RangeProfile, footprint: Footprint, sign: int) -> None:
        self._profile, self.sign = profile, sign
        self._side = "in front of" if sign > 0 else "behind"
        self._contact = sign * nose_m(footprint, sign)
        surfaces = profile.surfaces(abs(self._contact - profile.lidar) + BACKDROP_M)
        self._seen = np.concatenate([np.empty(0, complex), *surfaces])
        beside_m = max(footprint.half_width_m + BESIDE_M, SHAPE_RADII_M[0])
        kept = [each for each in surfaces if not _may_be_a_leg(each, beside_m)]
        points = np.concatenate([np.empty(0, complex), *kept])
        depths_m = sign * (points.real - self._contact)
        ahead = (depths_m > -min(WINGS_M, abs(self._contact))) & (
            np.abs(points - self._contact) < BACKDROP_M
        )
        self._points, self._depths_m = points[ahead], depths_m[ahead]
        self.gap_m = float(np.abs(self._points - self._contact).min(initial=math.inf))
        self._may_be_too_near = abs(self._contact - profile.lidar) < profile.range_min_m + NOISE_M

    def learn(self, blind_deg: tuple[float, ...]) -> tuple[Positions, Positions]:
        """The smallest part of the scene round the contacts that gives a fix, and the rest."""
        if self._is_hidden(np.array([self._contact]) + np.linspace(-0.1j, 0.1j, 9), blind_deg):
            raise _refusal(
                f"the lidar is blind {self._side} the robot, so it could not find the dock: "
                "dock with the other end, or set docking.dock_command"
            )
        if self.gap_m < NEAR_M:
            depths_m = np.maximum(self._depths_m - max(self._depths_m.min(), 0), 0)
            distances_m = np.hypot(self._points.imag, DEPTH_WEIGHT * depths_m)
            test = _FixTest(self._profile, self._seen, self._contact)
            for radius_m in SHAPE_RADII_M:
                shape = self._points[distances_m < radius_m]
                if test.passes(shape) and not self._is_hidden(shape, blind_deg):
                    return shape, self._points[distances_m >= radius_m]
        raise _refusal(self._why_no_fix())

    def _why_no_fix(self) -> str:
        profile, straight = self._profile, np.array([self._contact + self.sign * NOISE_M])
        is_silent = np.abs(self._points.imag).min(initial=math.inf) > 2 * NOISE_M
        if self._may_be_too_near and is_silent and not profile.is_seen_through(straight)[0]:
            return (
                f"the lidar shows no shape {self._side} the robot, and sees nothing within "
                f"{profile.range_min_m:.2f} m of itself. {ADVICE}, and set it back that far"
            )
        if self.gap_m >= NEAR_M:
            return (
                f"the lidar sees nothing within {NEAR_M} m {self._side} the robot. Put the robot "
                f"on the dock. If it is, the dock is too low. {ADVICE}"
            )
        return (
            f"what is {self._side} the robot looks the same from further along or round it, as a "
            f"flat wall does. {ADVICE}, with a wall behind it. Stand clear while it is learned"
        )

    def _is_hidden(self, points: Positions, blind_deg: tuple[float, ...]) -> bool:
        """From further back. On the dock, a bearing with no return may only be too near."""
        bearings = np.angle(points + self.sign * VIEW_FROM_M - self._profile.lidar)
        in_view = self._profile.has_beams(bearings, known=not self._may_be_too_near)
        for start, end in zip(blind_deg[::2], blind_deg[1::2], strict=True):
            in_view &= (np.degrees(bearings) - start) % 360 > (end - start) % 360
        return bool(in_view.mean() < MIN_IN_VIEW)


class _FixTest:
    """Moves a shape about, to find a wrong pose that fits the scan too.

    Only floor that the lidar saw open rules one out: a wall that ends in a shadow may go on.
    """

    def __init__(self, profile: RangeProfile, seen: Positions, contact: float) -> None:
        self._contact, self._half = contact, round((BACKDROP_M + 0.5) / CELL_M)
        y, x = np.ogrid[-self._half : self._half + 1, -self._half : self._half + 1]
        self._is_open = profile.is_seen_through(contact + CELL_M * (x + 1j * y))
        span = np.arange(-(cells := int(ON_SURFACE_M / CELL_M)), cells + 1) * CELL_M
        disc = (span + 1j * span[:, None]).ravel()
        near = seen[np.abs(seen - contact) < BACKDROP_M + 0.3] - contact
        self._is_surface = np.zeros_like(self._is_open)
        self._is_surface[self._cells(near[:, None] + disc[np.abs(disc) <= ON_SURFACE_M])] = True
        self._is_open &= ~self._is_surface

    def passes(self, shape: Positions) -> bool:
        steps = np.diff(shape)
        if np.abs(steps.imag[np.abs(steps) < MAX_STEP_M]).sum() < MIN_FACE_M:
            return False
        shape = shape[:: 1 + len(shape) // MAX_TESTED_POINTS] - self._contact
        shifts = (SHIFTS_M + 1j * SHIFTS_M[:, None]).reshape(-1, 1)
        for turn in sorted(TURNS, key=abs):
            is_turned = abs(turn) >= OFF_RAD - 1e-6
            wrong = shifts[(np.abs(shifts[:, 0]) >= OFF_M) | is_turned]
            rotation = np.exp(1j * turn)
            # Pushed in, a shape hides behind itself. The opposite move then brings it out.
            moved = self._cells(np.array([shape * rotation + wrong, (shape - wrong) / rotation]))
            is_contradicted = self._is_open[moved].sum(axis=2).max(axis=0) >= CONTRADICTIONS
            fits = self._is_surface[moved].mean(axis=(0, 2)) >= (
                FITS_TURNED if is_turned else FITS_SLID
            )
            if (fits & ~is_contradicted).any():
                return False
        return True

    def _cells(self, points: Positions) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (np.rint(part / CELL_M).astype(int) for part in (points.imag, points.real))
        return rows + self._half, columns + self._half


def _nearer(front: _End, back: _End) -> _End:
    if max(front.gap_m, back.gap_m) < NEAR_M and abs(front.gap_m - back.gap_m) < CLEARLY_NEARER_M:
        raise _refusal(
            "something is close to both ends of the robot: stand clear, or say whether it docks "
            "backwards"
        )
    if min(front.gap_m, back.gap_m) >= NEAR_M:
        raise _refusal(
            f"the lidar sees nothing within {NEAR_M} m of either end of the robot. Put the robot "
            "on the dock. If it is, the dock is too low, too near the lidar or in a blind sector. "
            f"{ADVICE}"
        )
    return front if front.gap_m < back.gap_m else back


def _may_be_a_leg(surface: Positions, beside_m: float) -> bool:
    """A small thing off to one side. Whoever put the robot there may still be standing by."""
    return bool(abs(surface[-1] - surface[0]) < LEG_M and np.abs(surface.imag).min() > beside_m)


def _pairs(points: Positions) -> list[tuple[float, float]]:
    return [(round(at.real, 4), round(at.imag, 4)) for at in points[:MAX_DOCK_POINTS].tolist()]


def _refusal(text: str) -> RefusedError:
    return RefusedError(ErrorCode.CONFLICT, text)
