"""Why docking or undocking failed."""

from enum import Enum


class DockFailure(Enum):
    NO_DOCK = "there is no such dock"
    NO_SHAPE = "its shape was never learned: put the robot on it, and add it again"
    CANNOT_REVERSE = "a dock is entered or left in reverse, and navigation.max_reverse_mps is 0"
    STAGING_FAILED = "the robot cannot get in front of it"
    DOCK_NOT_FOUND = "the lidar does not find it"
    DOCK_BLOCKED = "something is in the way"
    MISALIGNED = "the robot could not line up with it"
    NOT_CHARGING = "the robot is on it, but the battery does not charge"
