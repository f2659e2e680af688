"""Noiseless scans, odometry and transforms, in a polygonal room with a pillar."""

import math

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.sensors.readings import Odometry, RawScan, Transform

START_NS = 1_700_000_000 * NS_PER_S
_OUTLINES = (
    [-4 - 3j, 5 - 3j, 5 + 1j, 3 + 1j, 3 + 4j, -4 + 4j],
    [-2.5 + 2j, -2 + 2j, -2 + 2.8j, -2.5 + 2.8j],
)
_STARTS = np.concatenate(_OUTLINES)[:, None]
_WALLS = np.concatenate([np.roll(outline, -1) for outline in _OUTLINES])[:, None] - _STARTS


def ns(seconds):
    return START_NS + round(seconds * NS_PER_S)


def cast(origins, headings):
    """The range along each heading, from origins given as complex numbers."""
    rays, to_start = np.exp(1j * headings), _STARTS - origins
    with np.errstate(divide="ignore", invalid="ignore"):
        across = (rays.conj() * _WALLS).imag
        ranges = (to_start.conj() * _WALLS).imag / across
        along = (to_start.conj() * rays).imag / across
    ranges = np.where((ranges > 0) & (along >= -1e-9) & (along <= 1 + 1e-9), ranges, np.inf)
    return ranges.min(axis=0).astype(np.float32)


def off_the_walls_m(observation):
    """The largest distance from a scan point to its nearest wall, if the odometry is exact."""
    points = observation.odom_from_base.apply(observation.scan.hits) @ [1, 1j] - _STARTS
    return np.abs(points - np.clip((points / _WALLS).real, 0, 1) * _WALLS).min(axis=0).max()


def scan(seconds=0.0, lidar=Pose2(), *, beams=360, first=-math.pi, step=None, frame="laser"):  # noqa: B008
    step = math.tau / beams if step is None else step
    ranges = cast(complex(lidar.x, lidar.y), lidar.yaw + first + step * np.arange(beams))
    return RawScan(ns(seconds), frame, first, step, 0.0, 0.05, 12.0, ranges)


def odometry(seconds=0.0, pose=Pose2(), child="base_link"):  # noqa: B008
    return Odometry(ns(seconds), "odom", child, pose, Velocity())


def mount(pose=Pose2(), parent="base_link", child="laser"):  # noqa: B008
    return Transform.planar(START_NS, parent, child, pose, static=True)


def path(seconds):
    """A circle of 1 m, once in 12.6 s."""
    return Velocity(0.5, 0.5).over(seconds % (2 * math.tau))


def drive(scans=40, period_s=0.1):
    """A clean recording: the mount, then exact odometry and a scan at each stamp."""
    readings = [mount()]
    for seconds in np.arange(scans) * period_s:
        readings += [odometry(seconds, path(seconds)), scan(seconds, path(seconds))]
    return readings
