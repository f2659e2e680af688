"""Judges the scan, the odometry, and the transform that joins them."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from qualia_cli.doctor.beams import judge_misses
from qualia_cli.doctor.findings import ODOMETRY, SCAN, TF, Check, Finding
from qualia_cli.doctor.observations import Arrival, Observations, full_name
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.sensors.latency import MAX_GROWTH_S, MAX_PERIOD_S, Latency
from qualia_core.sensors.plausibility import PlausibilityFilter
from qualia_core.sensors.scan_filter import ScanFilter
from qualia_core.sensors.tf_tree import SensorExtrinsics
from qualia_core.settings import Settings
from qualia_ros import topics

SLOWEST_HZ = 1 / MAX_PERIOD_S
CEASED_S = 2.0
GAPS = 3  # fewer may be the doctor's own start


def judge_scan(heard: Observations, settings: Settings) -> Finding:
    name = full_name(settings.ros, settings.ros.scan_topic)
    if not heard.scans:
        return _silence(SCAN, heard, name, topics.SCAN.type_name, "lidar", "ros.scan_topic")
    raw, cleaner = heard.scans[-1].reading, ScanFilter(settings)
    if fault := cleaner.fault(raw, SensorExtrinsics()):
        return SCAN.failed(f"the scans on {name} have {fault}", "check the lidar driver's settings")
    flow = _flow(SCAN, heard, name, heard.scans, f"{len(raw.ranges)} beams", settings)
    mount = heard.tree.mount(_base_frame(heard), raw.frame)
    if mount is None or cleaner.fault(raw, mount):  # which is the tf check's to report
        mount = SensorExtrinsics()
    misses = judge_misses(heard, settings, name, mount)
    return misses if misses and flow.status != "failed" else flow


def _base_frame(heard: Observations) -> str:
    if heard.odometry:
        return heard.odometry[-1].reading.child_frame
    return heard.tree.base_above(heard.scans[-1].reading.frame) or "base_link"


def judge_odometry(heard: Observations, settings: Settings) -> Finding:
    name = full_name(settings.ros, settings.ros.odom_topic)
    if not heard.odometry:
        return _silence(ODOMETRY, heard, name, topics.ODOM.type_name, "base", "ros.odom_topic")
    last = heard.odometry[-1].reading
    if not np.isfinite(last.pose).all():
        return ODOMETRY.failed(
            f"the pose on {name} is not a number",
            "check the wheel radius and separation in the base's driver, and restart it",
        )
    screen = PlausibilityFilter()
    for arrival in heard.odometry:
        screen.odometry(arrival.reading)
    if (dropped := screen.dropped.total()) > len(heard.odometry) / 2:
        return ODOMETRY.failed(
            f"{dropped} of {len(heard.odometry)} messages on {name} hold an impossible "
            + " or ".join(sorted(screen.dropped)),
            "have the base's driver send metres, radians and seconds",
        )
    frames = f"{last.frame} → {last.child_frame}"
    return _flow(ODOMETRY, heard, name, heard.odometry, frames, settings)


def judge_tf(heard: Observations, settings: Settings) -> Finding:
    if not heard.scans:
        return TF.skipped("no scan names the lidar's frame")
    raw, base = heard.scans[-1].reading, _base_frame(heard)
    if not raw.frame:
        return TF.failed("the scans name no frame", "set frame_id in the lidar's driver")
    if (mount := heard.tree.mount(base, raw.frame)) is None:
        return TF.failed(
            f"no transform {base} → {raw.frame}", _tf_fix(heard, settings, base, raw.frame)
        )
    cleaner = ScanFilter(settings)
    if not cleaner.fault(raw, SensorExtrinsics()) and (tilt := cleaner.fault(raw, mount)):
        return TF.failed(
            f"by {base} → {raw.frame}, {tilt}",
            "correct that transform, which is in metres and radians",
        )
    if heard.frames.differ:
        return _two_odometries(heard, settings)
    return TF.ok(f"{base} → {raw.frame}: {mount}")


def _two_odometries(heard: Observations, settings: Settings) -> Finding:
    name, (x, y, yaw) = full_name(settings.ros, settings.ros.odom_topic), heard.frames.gap
    others = {end.topic for end in heard.publishers if end.type_name == topics.ODOM.type_name}
    return TF.warning(
        f"{heard.frames.problem}, by {math.hypot(x, y):.2f} m and {abs(math.degrees(yaw)):.0f}°. "
        f"The stack allows for that, but steers by {name}",
        "if an EKF publishes that transform, set ros.odom_topic to its output: "
        + (" or ".join(sorted(others - {name})) or "robot_localization's is odometry/filtered"),
    )


def _silence(
    check: Check, heard: Observations, name: str, type_name: str, device: str, setting: str
) -> Finding:
    writers = heard.writers(name)
    right = [end for end in writers if end.type_name == type_name]
    others = sorted({end.topic for end in heard.publishers if end.type_name == type_name} - {name})
    kind, nothing = type_name.rpartition("/")[2], f"no {check.name} on {name}"
    if right:
        return check.failed(
            f"{nothing}: {right[0].node} advertises it ({right[0].qos}), but nothing arrives",
            f"check the {device}'s power and cable, and that node's log. If it runs on another "
            "computer, let UDP through the firewall",
        )
    if others:
        return check.failed(
            f"{nothing}, but there is {kind} on {', '.join(others)}",
            f"set {setting}: {others[0]}, or ros.namespace if the whole robot is in one",
        )
    if writers:
        return check.failed(
            f"{nothing}: {writers[0].node} publishes {writers[0].kind} there, not {kind}",
            f"have the {device}'s driver publish {type_name}, and name that topic in {setting}",
        )
    return check.failed(f"{nothing}, and no {kind} on any topic", f"start the {device}'s driver")


def _flow(
    check: Check,
    heard: Observations,
    name: str,
    arrivals: Sequence[Arrival[Any]],
    content: str,
    settings: Settings,
) -> Finding:
    rate_hz, writers = _rate_hz(arrivals, settings.ros.use_sim_time), heard.writers(name)
    sources = " and ".join(f"{end.node} ({end.qos})" for end in writers) or "a node that has left"
    summary = f"{name} at {rate_hz:.1f} Hz, {content}, from {sources}"
    silent_s = (heard.until_ns - arrivals[-1].steady_ns) / NS_PER_S
    if silent_s > CEASED_S and not settings.ros.use_sim_time:
        return check.failed(
            f"{name} fell silent {silent_s:.0f} s ago, from {sources}",
            "check the device's power and cable, and its driver's log",
        )
    if rate_hz < SLOWEST_HZ:
        return check.failed(
            summary,
            f"raise the driver's rate to 5 Hz or more: the guard needs at least {SLOWEST_HZ:g} Hz",
        )
    if late := _judge_timing(check, name, arrivals, settings.ros.use_sim_time):
        return late
    if len({end.node for end in writers}) > 1:
        return check.warning(summary, "leave one publisher on this topic, and remap the others")
    return check.ok(summary)


def _judge_timing(
    check: Check, name: str, arrivals: Sequence[Arrival[Any]], simulated: bool
) -> Finding | None:
    """By the guard's own measure. Our own stall delays some messages, but not the whole tail."""
    latency, growths_s = Latency(shared_clock=simulated), []
    for arrival in arrivals:
        stamp_ns = arrival.reading.stamp_ns
        now_ns = (arrival.clock_ns or stamp_ns) if simulated else arrival.steady_ns
        latency.add(stamp_ns, now_ns, now_ns if simulated else arrival.unix_ns)
        growths_s.append(latency.growth_s)
    fix = "use a cable or a better link, and take load off the driver's computer"
    if (growth_s := min(growths_s[-len(growths_s) // 4 :])) > MAX_GROWTH_S:
        return check.failed(
            f"{name} has fallen {growth_s:.1f} s behind, and the guard halts at {MAX_GROWTH_S:g}",
            fix,
        )
    steps_s = np.diff([arrival.reading.stamp_ns for arrival in arrivals]) / NS_PER_S
    if (gaps := np.count_nonzero(steps_s > latency.timeout_s)) >= GAPS:
        return check.warning(
            f"{name} had {gaps} gaps of over {latency.timeout_s:.2f} s. Each halts the robot",
            fix,
        )
    return None


def _rate_hz(arrivals: Sequence[Arrival[Any]], simulated: bool) -> float:
    """On the clock that the guard goes by."""
    times_ns = [a.reading.stamp_ns if simulated else a.steady_ns for a in arrivals]
    span_ns = max(times_ns) - min(times_ns)
    return (len(times_ns) - 1) * NS_PER_S / span_ns if span_ns else 0.0


def _tf_fix(heard: Observations, settings: Settings, base: str, lidar: str) -> str:
    static, moving = (full_name(settings.ros, t.name) for t in (topics.TF_STATIC, topics.TF))
    for end in (*heard.writers(static), *heard.writers(moving)):
        if not end.reliable or (end.topic == static and not end.latched):
            wanted = "reliable and transient-local" if end.topic == static else "reliable"
            return f"{end.node} publishes {end.topic} as {end.qos}: make it {wanted}"
    if not heard.writers(static) and heard.writers("/tf_static"):
        return f"the robot publishes /tf_static, not {static}: set ros.global_tf: true"
    if heard.impossible:
        return f"correct the numbers in {', '.join(sorted(heard.impossible))}, which are impossible"
    top = heard.tree.ancestors(lidar)[-1]  # a frame can have only one parent
    command = [
        *("ros2", "run", "tf2_ros", "static_transform_publisher"),
        *("--x", "0", "--y", "0", "--yaw", "0", "--frame-id", base, "--child-frame-id", top),
        *(("--ros-args", "-r", f"/tf_static:={static}") if static != "/tf_static" else ()),
    ]
    return f"start robot_state_publisher or, with the true offsets, `{shlex.join(command)}`"
