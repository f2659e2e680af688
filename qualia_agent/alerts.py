"""What an operator must be told whichever part of the page, or of the terminal view, is open."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from qualia_agent.schemas import Alert, ArmStatus
from qualia_core.missions import Mission
from qualia_ros.health import NodeHealth

RECENT_RESTART = timedelta(minutes=2)


def lost_alert(*, on_saved_map: bool, has_zones: bool) -> Alert:
    """In a saved map a mission makes it search for its pose, unless there is a keep-out zone."""
    advice = "Drive it by hand to a place that it has mapped"
    if on_saved_map:
        search = "" if has_zones else ", give it a mission so that it looks around"
        advice = f"Drive it by hand{search}, or start with --initial-pose"
    return Alert(code="lost", level="error", text=f"The robot is lost. {advice}")


def mission_alerts(mission: Mission | None, arm: ArmStatus) -> Iterator[Alert]:
    if not mission:
        return
    if mission.is_open and not mission.stopping and (arm.stopped or not arm.armed):
        holder = "STOP" if arm.stopped else "Disarming"
        then = "" if mission.status == "queued" else ", then resume it"
        text = f"{holder} holds “{_short(mission.title)}”. Arm the robot{then}"
        yield Alert(code="mission_held", level="warning", text=text)
    if skipped := mission.skipped:
        text = f"“{_short(mission.title)}” skipped {_counted(skipped, 'waypoint')}"
        yield Alert(code="waypoints_skipped", level="warning", text=text)


def node_alerts(nodes: Mapping[str, NodeHealth], now: datetime) -> Iterator[Alert]:
    failed = {
        status: [name for name, node in nodes.items() if node.status == status]
        for status in ("down", "stalled")
    }
    if names := failed["down"]:
        yield Alert(code="node_down", level="error", text=f"{_nodes_are(names)} down")
    if names := failed["stalled"]:
        yield Alert(code="node_stalled", level="error", text=f"{_nodes_are(names)} stalled")
    restarted = [
        f"{name} ({_counted(node.restarts, 'time')})"
        for name, node in nodes.items()
        if node.restarted_at and abs(now - node.restarted_at) < RECENT_RESTART
    ]
    if restarted:
        text = f"Restarted: {', '.join(restarted)}"
        yield Alert(code="node_restarted", level="warning", text=text)


def _nodes_are(names: list[str]) -> str:
    return f"Node {names[0]} is" if len(names) == 1 else f"Nodes {', '.join(names)} are"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _short(title: str, length: int = 40) -> str:
    return title if len(title) <= length else f"{title[: length - 1]}…"
