"""Each part of the screen, as lines of styled text for a given width and height.

Nothing here is parsed as markup, and `_text` escapes control characters.
"""

import math
import textwrap
import time
from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from qualia_agent.river.entries import SEALED, RiverRow
from qualia_agent.schemas import BatteryView, DriveView, NodeStatus, Pulse
from qualia_agent.tui.feed import FeedState
from qualia_agent.tui.palette import ACCENT, ALARM, BACKGROUND, BAD, DIM, GOOD, RULE, TEXT, WARN
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.text import printable

_BARS = "▁▂▃▄▅▆▇"  # a full block would run into the line above
_MIN_RANGE_NATS = 1.0  # a smaller range is not stretched to fill the height
_IDLE_S = 5.0
_NODE_MARKS = {
    "down": ("✗", BAD),
    "stalled": ("■", BAD),
    "degraded": ("▲", WARN),
    "ok": ("●", GOOD),
}
_PACE_STYLES = {"off": DIM, "fresh": GOOD, "holding": WARN, "stale": BAD}
_MISSION_STYLES = {"running": ACCENT, "completed": GOOD, "paused": WARN, "failed": BAD}
_EVENT_STYLES = {"good": GOOD, "warn": WARN, "bad": BAD, "idle": TEXT}
_ALERT_STYLES = {"warning": WARN, "error": f"bold {BAD}"}
_SOURCES = {"robot": "robot", "sim": "simulator", "player": "replay"}


def header(state: FeedState, width: int, _height: int) -> list[Text]:
    braid, pulse = state.braid, state.pulse
    generation = braid.generation if braid else "–"
    lag = "–" if not pulse or pulse.belief_lag_ms is None else f"{pulse.belief_lag_ms:.0f} ms"
    title = _text((f" braid gen {generation} · belief lag: {lag}", "bold"))
    if not pulse:
        connection = _text(("○ waiting ", WARN))
    elif state.problem:
        age = _duration(time.monotonic() - state.received_s)
        connection = _text((f" CONNECTION LOST · {age} ago ", f"bold {BACKGROUND} on {WARN}"))
    else:
        run = f" · run {braid.session_id}" if braid and width >= 100 else ""
        connection = _text((f"{_SOURCES[pulse.source]}{run}  ", DIM), ("● live ", GOOD))
        connection = _battery(pulse.battery) + connection
    return [_justify(title, connection, width)]


def robot(state: FeedState, width: int, _height: int) -> list[Text]:
    if not (pulse := state.pulse):
        lines = textwrap.wrap(f"Waiting: {printable(state.problem)}", max(width, 1))
        return [_text((line, WARN)) for line in lines]
    first = _text(("Drive    ", "bold")) + _drive(pulse.drive)
    if state.problem:
        first = _text(("Agent    ", "bold"), (f"{state.problem}; retrying", WARN))
    queued = (f"+{len(pulse.queue)} queued  " if pulse.queue else "", WARN)
    return [first, _text(("Mission  ", "bold"), queued) + _mission(pulse, width - 9)]


def alerts(state: FeedState, _width: int, _height: int) -> list[Text]:
    shown = state.pulse.alerts if state.pulse else []
    return [_text((f"! {alert.text}", _ALERT_STYLES[alert.level])) for alert in shown]


def belief(state: FeedState, width: int, _height: int) -> list[Text]:
    if not (pulse := state.pulse):
        return [_title("Belief", Text(), width)]
    pace = pulse.pace
    gate = _text(("pace gate ", DIM), (pace.state, _PACE_STYLES[pace.state]))
    if pace.state != "off":
        gate += _text((f" {pace.belief_age_ms:.0f}/{pace.pace_ms} ms", DIM))
    lines = [_title("Belief", gate, width)]
    for layer in pulse.layers:
        name = _fitted(_text((layer.name, TEXT)), 10)
        if layer.free_energy is None:
            lines.append(name + _text(("no data", DIM)))
            continue
        idle = (layer.age_s or 0) > _IDLE_S
        spark = sparkline(list(state.energies[layer.name]), width - 18)
        value = f"{layer.free_energy:8.{2 if abs(layer.free_energy) < 1000 else 0}f}"
        lines.append(name + _text((spark, RULE if idle else ACCENT), (value, DIM if idle else "")))
    return lines


def nodes(state: FeedState, width: int, height: int) -> list[Text]:
    if not (pulse := state.pulse):
        return [_title("Nodes", Text(), width)]
    host, max_rows = pulse.host, height - 1
    load = f"cpu {host.cpu_cores / host.cores:.0%} · mem {_size(host.memory_used_mb)}"
    if width >= 56:
        load += f" · disk {_size(host.disk_free_mb)} free"
    lines = [_title("Nodes", _text((load, DIM)), width)]
    ranks = list(_NODE_MARKS)
    ordered = sorted(pulse.nodes.items(), key=lambda item: ranks.index(item[1].status))
    healthy = [(name, node) for name, node in ordered if node.status == "ok"]
    unhealthy = ordered[: len(ordered) - len(healthy)]
    problems = [line for item in unhealthy for line in _unhealthy_lines(*item, width)]
    if len(problems) + bool(healthy) > max_rows:
        problems = [_unhealthy_lines(*item, 1000)[0] for item in unhealthy]
    if len(problems) + bool(healthy) > max_rows:
        more = f"  and {len(unhealthy) - max_rows + 1} more; {len(healthy)} ok"
        return [*lines, *problems[: max(max_rows - 1, 0)], _text((more, DIM))]
    return lines + problems + _healthy_lines(healthy, width, max_rows - len(problems))


def live_map(state: FeedState, width: int, height: int) -> list[Text]:
    if not state.braille_map or width < 2 or height < 2:
        empty = _text((("no map yet" if state.pulse else "").center(width), DIM))
        return [_title("Map", Text(), width), *[Text()] * (height // 2 - 1), empty]
    scene = state.scene
    note = _text(("{:.0f} × {:.0f} m".format(*state.braille_map.size_m), DIM))
    if scene and scene.lost:
        note = _text(("lost", BAD), (" · ", DIM)) + note
    elif scene and scene.robot:
        note = _text((f"at {scene.robot.x:.1f}, {scene.robot.y:.1f} · ", DIM)) + note
    lines = state.braille_map.draw(scene, state.overlay, width, height - 1)
    return [_title("Map", note, width), *lines]


def events(state: FeedState, width: int, height: int) -> list[Text]:
    newest = state.events[: max(height - 1, 0)]
    run = state.braid.session_id if state.braid else ""
    return [_title("Events", Text(), width), *(_event_line(event, run) for event in newest)]


def keys(notice: tuple[str, str]) -> Text:
    return _text((" s  STOP ", ALARM), ("  q ", "bold"), ("quit   ", DIM), notice)


def sparkline(values: Sequence[float | None], width: int) -> str:
    """The newest values, on the right, scaled to their own range."""
    shown = [v if v is not None and math.isfinite(v) else None for v in values[-max(width, 1) :]]
    known = [value for value in shown if value is not None]
    low = min(known, default=0)
    step = max(max(known, default=0) - low, _MIN_RANGE_NATS) / (len(_BARS) - 1)
    bars = (" " if value is None else _BARS[round((value - low) / step)] for value in shown)
    return "".join(bars).rjust(width)


def _battery(battery: BatteryView | None) -> Text:
    if not battery:
        return Text()
    level = f" {battery.voltage:.1f} V" if battery.voltage else ""
    if battery.charge is not None:
        level = f" {battery.charge:.0%}"
    state, style = (" low", BAD) if battery.low else ("", TEXT)
    if battery.charging:
        state, style = " full" if battery.full else " charging", GOOD
    return _text(("battery", DIM), (f"{level}{state}  ", style)) if level or state else Text()


def _drive(drive: DriveView) -> Text:
    if drive.stopped:
        since = f" {drive.stopped_at.astimezone():%b %d %H:%M:%S}" if drive.stopped_at else ""
        why = (f"{since}  {drive.stop_reason or ''}", TEXT)
        return _text((" STOPPED ", ALARM), why, ("  until `qualia arm`", DIM))
    if not drive.armed:
        return _text(("disarmed", WARN), ("  until `qualia arm`", DIM))
    if drive.code == "drive_down":
        return _text(("armed  ", GOOD), (drive.reason, BAD))
    linear, angular = (round(v, 2) + 0.0 for v in (drive.linear_mps, drive.angular_radps))
    return _text(
        ("teleop " if drive.teleop else "armed  ", GOOD),
        (f" {linear:5.2f} m/s  {angular:5.2f} rad/s  ", ""),
        (drive.reason, WARN),
    )


def _mission(pulse: Pulse, width: int) -> Text:
    if (mission := pulse.mission) is None:
        return _text(("none", DIM))
    name = _text((mission.title, ""))
    name.truncate(max(width // 2, 1), overflow="ellipsis")
    status: str = "stopping" if mission.stopping and mission.is_open else mission.status
    style = _MISSION_STYLES.get(status, DIM)
    if status == "running" and (pulse.drive.stopped or not pulse.drive.armed):
        status, style = "held", WARN
    elif status == "completed" and mission.skipped:
        status, style = f"{mission.skipped} skipped", WARN
    line = _text((f"{status}  ", style)) + name
    if mission.is_open and mission.progress:
        done = round(10 * min(max(mission.progress, 0), 1))
        line += _text(("  " + "━" * done, ACCENT), ("─" * (10 - done), RULE))
        line += _text((f" {mission.progress:.0%}", DIM))
    return line + _text((f"  {_duration(mission.elapsed_s)}  ", DIM), (mission.reason, TEXT))


def _unhealthy_lines(name: str, node: NodeStatus, width: int) -> list[Text]:
    mark, style = _NODE_MARKS[node.status]
    reason = node.reason and f": {node.reason}"
    content = printable(f"{mark} {name}{_restarts(node)} {node.status}{reason}")
    lines = textwrap.wrap(content, max(width, 10), subsequent_indent="  ", max_lines=3)
    return [_text((line, style)) for line in lines]


def _healthy_lines(healthy: list[tuple[str, NodeStatus]], width: int, max_rows: int) -> list[Text]:
    """One row per node if they fit, else two columns, else a count."""
    mark = _text((f"{_NODE_MARKS['ok'][0]} ", GOOD))

    def cell(name: str, node: NodeStatus, values: str, size: int) -> Text:
        label = _text((name, TEXT), (_restarts(node), WARN))
        return _justify(mark + label, _text((values, DIM)), size)

    def rate(node: NodeStatus) -> str:
        return f"{node.rate_hz:.0f} Hz" if node.rate_hz and node.rate_hz > 0.5 else ""

    if len(healthy) <= max_rows:
        return [cell(name, n, f"{rate(n)}{_resource_use(n)}", width) for name, n in healthy]
    if (rows := math.ceil(len(healthy) / 2)) > max_rows:
        restarts = "".join(f" · {name}{_restarts(n)}" for name, n in healthy if n.restarts)
        return [mark + _text((f"{len(healthy)} others ok", TEXT), (restarts, WARN))]
    cells = [cell(name, node, rate(node), (width - 2) // 2) for name, node in healthy]
    return [Text("  ").join(cells[row::rows]) for row in range(rows)]


def _restarts(node: NodeStatus) -> str:
    return f" ↻{node.restarts}" if node.restarts else ""


def _resource_use(node: NodeStatus) -> str:
    if node.cpu_cores is None or node.memory_mb is None:
        return ""
    return f"{node.cpu_cores:6.0%} cpu{_size(node.memory_mb):>9}"


def _event_line(event: RiverRow, run: str) -> Text:
    when = datetime.fromtimestamp(event.stamp_ns / NS_PER_S)
    if event.run_id != run:
        return _text((f"{when:%b %d %H:%M}  {event.title}  {event.detail}", DIM))
    style = DIM if event.kind == SEALED else _EVENT_STYLES[event.tone]
    return _text((f"{when:%H:%M:%S}  ", DIM), (f"{event.title}  ", style), (event.detail, DIM))


def _text(*parts: tuple[str, str]) -> Text:
    return Text.assemble(*((printable(content), style) for content, style in parts))


def _title(name: str, note: Text, width: int) -> Text:
    note = Text(" ") + note if note else note
    rule = "─" * (width - len(name) - 1 - note.cell_len)
    return _text((f"{name} ", "bold"), (rule, RULE)) + note


def _fitted(text: Text, width: int) -> Text:
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def _justify(left: Text, right: Text, width: int) -> Text:
    return _fitted(left, width - right.cell_len) + right


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _size(size_mb: float) -> str:
    return f"{size_mb / 1000:.1f} GB" if size_mb >= 1000 else f"{size_mb:.0f} MB"
