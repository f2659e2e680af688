"""Judges who is on `cmd_vel` and `hazard`, from the graph alone: the doctor touches neither."""

from collections.abc import Collection, Iterable

from qualia_cli.doctor.findings import BASE, HAZARD, WRITERS, Finding
from qualia_cli.doctor.observations import Endpoint, Observations, full_name
from qualia_core.settings.schema import Ros
from qualia_ros import topics

_TWISTS = (topics.TWIST, topics.TWIST_STAMPED)
_CREATE3_TOPICS = ("hazard_detection", "dock_status")  # Jazzy passes on only the second by default


def judge_base(heard: Observations, ros: Ros) -> Finding:
    name = full_name(ros, ros.cmd_vel_topic)
    obeying = [
        end
        for end in heard.subscriptions
        if end.type_name in _TWISTS and not end.node.rpartition("/")[2].startswith(topics.ONLOOKERS)
    ]
    if not (listeners := [end for end in obeying if end.topic == name]):
        ours = {full_name(ros, t.name) for t in topics.TOPICS if t is not topics.CMD_VEL}
        if others := [end for end in obeying if end.topic not in ours]:
            return BASE.failed(
                f"nobody listens on {name}, but {others[0].node} takes {others[0].kind} "
                f"on {others[0].topic}",
                f"if that is the base, set ros.cmd_vel_topic: {others[0].topic}",
            )
        return BASE.failed(
            f"nobody listens on {name}",
            "start the base's driver or, with ros2_control, activate its drive controller",
        )
    summary = f"{name} is read by {_listed(listeners)}"
    kinds = {end.kind for end in listeners}
    if ros.cmd_vel_type not in ("auto", *kinds):
        return BASE.failed(
            f"{summary}, but the stack is set to send {ros.cmd_vel_type}",
            "set ros.cmd_vel_type: auto",
        )
    if all(end.latched for end in listeners):
        return BASE.failed(
            f"{summary}, as transient-local, which a volatile publisher never reaches",
            "make that subscription volatile",
        )
    if len(kinds) > 1 and ros.cmd_vel_type == "auto":
        return BASE.warning(
            f"{summary}, and the stack can send only one type",
            "set ros.cmd_vel_type to the one that the base takes",
        )
    readers = {end.node.rpartition("/")[2] for end in heard.subscriptions if end.topic == name}
    if "turtlebot3_node" in readers and "qualia_deadman" not in readers:
        return BASE.warning(
            f"{summary}. A TurtleBot 3 has no timeout, and drives on when the commands stop",
            "run `qualia deadman` on the robot's own computer",
        )
    return BASE.ok(summary)


def judge_writers(heard: Observations, ros: Ros, running: Collection[str]) -> Finding:
    name = full_name(ros, ros.cmd_vel_topic)
    ours = {full_name(ros, node) for node in running}
    others = [end for end in heard.writers(name) if end.node not in ours]
    if others := [end for end in others if not end.node.endswith("/qualia_deadman")]:  # only zeros
        return WRITERS.warning(
            f"{name} is also written by {_listed(others)}, past the guard",
            f"remap it to {full_name(ros, topics.TELEOP.name)}, or let it speak only while the "
            "stack is disarmed",
        )
    return WRITERS.ok(f"nobody {'but the stack ' if running else ''}writes {name}")


def judge_hazard(heard: Observations, ros: Ros) -> Finding:
    name = full_name(ros, ros.hazard_topic)
    writers = heard.writers(name)
    if heeded := [end for end in writers if end.type_name == topics.HAZARD.type_name]:
        return HAZARD.ok(f"{name} is written by {_listed(heeded)}")
    if writers:
        return HAZARD.warning(
            f"{name} is written by {_listed(writers)}, which the guard cannot read",
            "set ros.hazard_topic to a std_msgs/Bool. For a Create 3, leave it at hazard and run "
            "`qualia create3-hazards`",
        )
    summary = f"nobody publishes {name}, so the guard hears of no bumper or cliff sensor"
    if any(heard.writers(full_name(ros, topic)) for topic in _CREATE3_TOPICS):
        return HAZARD.warning(summary, "run `qualia create3-hazards`, in the robot's namespace")
    if ros.hazard_topic != topics.HAZARD.name:
        return HAZARD.warning(summary, "start its publisher, or correct ros.hazard_topic")
    return HAZARD.skipped(summary)


def _listed(ends: Iterable[Endpoint]) -> str:
    return " and ".join(sorted({f"{end.node} ({end.kind})" for end in ends}))
