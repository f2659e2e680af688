"""Checks the publishers and subscribers of `cmd_vel` and `hazard`, from the ROS graph alone."""

from collections.abc import Collection, Iterable

from qualia_cli.doctor.findings import BASE, HAZARD, WRITERS, Finding
from qualia_cli.doctor.observations import Observations, TopicEndpoint, full_name
from qualia_core.settings.schema import Ros
from qualia_ros import topics

_TWISTS = (topics.TWIST, topics.TWIST_STAMPED)
_CREATE3_TOPICS = ("hazard_detection", "dock_status")  # by default, Jazzy relays only the second


def check_base(observed: Observations, ros: Ros) -> Finding:
    name = full_name(ros, ros.cmd_vel_topic)
    twists = [sub for sub in observed.subscriptions if sub.type_name in _TWISTS]
    candidates = [sub for sub in twists if not sub.node_name.startswith(topics.PASSIVE_SUBSCRIBERS)]
    if not (bases := [sub for sub in candidates if sub.topic == name]):
        ours = {full_name(ros, t.name) for t in topics.TOPICS if t is not topics.CMD_VEL}
        if others := [sub for sub in candidates if sub.topic not in ours]:
            return BASE.failed(
                f"{name} has no subscriber, but {others[0].node} subscribes to {others[0].kind} "
                f"on {others[0].topic}",
                f"if that is the base, set ros.cmd_vel_topic: {others[0].topic}",
            )
        return BASE.failed(
            f"{name} has no subscriber",
            "start the base's driver or, with ros2_control, activate its drive controller",
        )
    summary = f"{name} is read by {_describe(bases)}"
    kinds = {sub.kind for sub in bases}
    if ros.cmd_vel_type not in ("auto", *kinds):
        return BASE.failed(
            f"{summary}, but the stack is set to send {ros.cmd_vel_type}",
            "set ros.cmd_vel_type: auto",
        )
    if all(sub.latched for sub in bases):
        return BASE.failed(
            f"{summary}, as transient-local, which does not match a volatile publisher",
            "make that subscription volatile",
        )
    if len(kinds) > 1 and ros.cmd_vel_type == "auto":
        return BASE.warning(
            f"{summary}, and the stack can send only one type",
            "set ros.cmd_vel_type to the type that the base uses",
        )
    subscribers = {sub.node_name for sub in observed.subscriptions if sub.topic == name}
    if "turtlebot3_node" in subscribers and "qualia_deadman" not in subscribers:
        return BASE.warning(
            f"{summary}. A TurtleBot 3 has no timeout, and keeps driving when the commands stop",
            "run `qualia deadman` on the robot's own computer",
        )
    return BASE.ok(summary)


def check_writers(observed: Observations, ros: Ros, running: Collection[str]) -> Finding:
    name = full_name(ros, ros.cmd_vel_topic)
    ours = {full_name(ros, node) for node in running}
    others = [pub for pub in observed.publishers_of(name) if pub.node not in ours]
    if others := [pub for pub in others if pub.node_name != "qualia_deadman"]:  # sends only zeros
        return WRITERS.warning(
            f"{name} is also written by {_describe(others)}, bypassing the guard",
            f"remap it to {full_name(ros, topics.TELEOP.name)}, or let it publish only while the "
            "stack is disarmed",
        )
    return WRITERS.ok(f"{name} has no publisher{' but the stack' if running else ''}")


def check_hazard(observed: Observations, ros: Ros) -> Finding:
    name = full_name(ros, ros.hazard_topic)
    publishers = observed.publishers_of(name)
    if usable := [pub for pub in publishers if pub.type_name == topics.HAZARD.type_name]:
        return HAZARD.ok(f"{name} is written by {_describe(usable)}")
    if publishers:
        return HAZARD.warning(
            f"{name} is written by {_describe(publishers)}, which the guard cannot read",
            "set ros.hazard_topic to a std_msgs/Bool. For a Create 3, leave it at hazard and run "
            "`qualia create3-hazards`",
        )
    summary = f"{name} has no publisher, so the guard has no bumper or cliff sensor"
    if any(observed.publishers_of(full_name(ros, topic)) for topic in _CREATE3_TOPICS):
        return HAZARD.warning(summary, "run `qualia create3-hazards`, in the robot's namespace")
    if ros.hazard_topic != topics.HAZARD.name:
        return HAZARD.warning(summary, "start its publisher, or correct ros.hazard_topic")
    return HAZARD.skipped(summary)


def _describe(endpoints: Iterable[TopicEndpoint]) -> str:
    return " and ".join(sorted({f"{each.node} ({each.kind})" for each in endpoints}))
