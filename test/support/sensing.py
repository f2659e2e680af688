"""Feeds readings to `ScanOdomSynchronizer`."""

import numpy as np

from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from support.ideal_sensors import mount, odometry

LD19 = {"stamp_offset_s": -0.1, "sweep": "reversed", "blind_sectors_deg": (135, 225)}


def feed(synchronizer, *readings):
    return [observation for reading in readings for observation in synchronizer.add(reading)]


def observe(*readings, **sections):
    return feed(ScanOdomSynchronizer(Settings(**sections)), *readings)


def cleaned(raw, placed=None, **sections):
    [observation] = observe(placed or mount(), odometry(), raw, **sections)
    return observation


def blind_deg(cleaned_scan):
    return np.sort(np.degrees(cleaned_scan.bearings[np.isnan(cleaned_scan.ranges)]) % 360)
