"""Why the guard limits a command. The first that applies is reported, in `drive_status`."""

from enum import Enum


class GuardReason(Enum):
    """The name, in lower case, is `DriveStatus.code`. The value is the sentence for people."""

    # No motion at all.
    STOPPED = "stopped"
    DISARMED = "disarmed"
    HAZARD = "hazard"
    LOOP_OVERRUN = "the guard is behind"
    NO_BASE = "no base listens"
    ODOM_STALE = "odometry is stale"
    SCAN_STALE = "the scan is stale"
    ODOM_LATE = "odometry is late"
    SCAN_LATE = "the scan is late"
    SENSOR_FAULT = "the sensors cannot be trusted"
    SOURCE_FAULT = "an obstacle source has failed"
    SCAN_INVALID = "the lidar sees nothing"
    # Only teleoperation may move the robot.
    HAZARD_SILENT = "the bumpers and cliff sensors are not reporting"
    NO_RETURNS = "no wall is in the lidar's range"
    ODOM_COMMAND_MISMATCH = "odometry does not follow the commands"
    CANNOT_SPIN = "odometry shows no turn on the spot (Qualia cannot drive a car-like base)"
    ODOM_SCAN_MISMATCH = "odometry and scan matching disagree"
    ZONES_UNPLACED = "the keep-out zones cannot be placed"
    LOST_AMONG_ZONES = "lost among keep-out zones"
    INSIDE_ZONE = "inside a keep-out zone"
    LOST = "lost"
    # This command is refused, or reduced.
    REQUEST_STALE = "the request is stale"
    REQUEST_NOT_FINITE = "the request is not a number"
    BLIND_DIRECTION = "the lidar is blind that way"
    OBSTACLE = "obstacle"
    # The speed limits are lowered.
    SLOWED_HAZARD = f"slowed: {HAZARD}"
    SLOWED_ZONES_UNPLACED = f"slowed: {ZONES_UNPLACED}"
    SLOWED_LOST_AMONG_ZONES = f"slowed: {LOST_AMONG_ZONES}"
    SLOWED_INSIDE_ZONE = f"slowed: {INSIDE_ZONE}"
    SLOWED_NO_RETURNS = f"slowed: {NO_RETURNS}"
    SLOWED_LOST = f"slowed: {LOST}"
    SLOWED_MODEL_ALARM = "slowed: the model says"
    SLOWED_BLIND_REAR = "slowed: the lidar is blind behind"
    SLOWED_CLIFF_SENSORS = "slowed: the cliff sensors see only just ahead"
    SLOW_ZONE = "slowed: a slow zone"
    SLOW_ZONES_UNPLACED = "slowed: the slow zones cannot be placed"
    SLOWED_BELIEF_LATE = "slowed: belief is late"
    # Reported by the node.
    SIDEWAYS_IGNORED = "sideways motion is ignored: Qualia commands only linear.x and angular.z"
    SHUTTING_DOWN = "shutting down"


SLOWED_BY_ZONES = {
    GuardReason.ZONES_UNPLACED: GuardReason.SLOWED_ZONES_UNPLACED,
    GuardReason.LOST_AMONG_ZONES: GuardReason.SLOWED_LOST_AMONG_ZONES,
    GuardReason.INSIDE_ZONE: GuardReason.SLOWED_INSIDE_ZONE,
}
