"""Feeds readings to `Senses`."""

import numpy as np

from qualia_core.sensors.synchronizer import Senses
from qualia_core.settings import Settings
from support.lidar_room import mount, odometry

LD19 = {"stamp_offset_s": -0.1, "sweep": "reversed", "blind_sectors_deg": (135, 225)}


def feed(senses, *readings):
    return [observation for reading in readings for observation in senses.add(reading)]


def observe(*readings, **sections):
    return feed(Senses(Settings(**sections)), *readings)


def cleaned(raw, placed=None, **sections):
    [observation] = observe(placed or mount(), odometry(), raw, **sections)
    return observation


def blind_deg(cleaned_scan):
    return np.sort(np.degrees(cleaned_scan.bearings[np.isnan(cleaned_scan.ranges)]) % 360)
