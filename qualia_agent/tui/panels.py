"""Each part of the screen, as lines of styled text for a given width and height.

Nothing here is parsed as markup, and `_text` spells out control characters.
"""

import math
import textwrap
import time
from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from qualia_agent.schemas import Drive, JournalEvent, NodePulse
from qualia_agent.tui.feed import State
from qualia_agent.tui.palette import ACCENT, ALARM, BACKGROUND, BAD, GOOD, QUIET, RULE, TEXT, WARY
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission
from qualia_core.text import printable

_BARS = "▁▂▃▄▅▆▇"  # a full block would run into the line above
_FLAT_NATS = 1.0  # a smaller range than this is not blown up to fill the height
_IDLE_S = 5.0
_NODE_MARKS = {
    "down": ("✗", BAD),
    "stalled": ("■", BAD),
    "degraded": ("▲", WARY),
    "ok": ("●", GOOD),
}
_PACE_INKS = {"off": QUIET, "fresh": GOOD, "holding": WARY, "stale": BAD}
_MISSION_INKS = {"running": ACCENT, "completed": GOOD, "paused": WARY, "failed": BAD}
_EVENT_INKS = {
    "mission_opened": ACCENT,
    "mission_closed": ACCENT,
    "promotion_accepted": GOOD,
    "promotion_rolled_back": WARY,
    "quarantined": BAD,
}
_SOURCES = {"robot": "robot", "sim": "simulator", "player": "replay"}


def header(state: State, width: int, _height: int) -> list[Text]:
    braid, pulse = state.braid, state.pulse
    generation = braid.generation if braid else "–"
    lag_ms = f"{pulse.belief_lag_ms:.0f}" if pulse else "–"
    title = _text((f" braid gen {generation} · belief lag: {lag_ms} ms", "bold"))
    if not pulse:
        link = _text(("○ waiting ", WARY))
    elif state.problem:
        age = _duration(time.monotonic() - state.heard_s)
        link = _text((f" AWAY · last heard {age} ago ", f"bold {BACKGROUND} on {WARY}"))
    else:
        run = f" · run {braid.session_id}" if braid and width >= 100 else ""
        link = _text((f"{_SOURCES[pulse.source]}{run}  ", QUIET), ("● live ", GOOD))
    return [_spread(title, link, width)]


def robot(state: State, width: int, _height: int) -> list[Text]:
    if not (pulse := state.pulse):
        lines = textwrap.wrap(f"Waiting: {printable(state.problem)}", max(width, 1))
        return [_text((line, WARY)) for line in lines]
    first = _text(("Drive    ", "bold")) + _drive(pulse.drive)
    if state.problem:
        first = _text(("Agent    ", "bold"), (f"{state.problem}; trying again", WARY))
    queued = (f"+{len(pulse.queue)} queued  " if pulse.queue else "", WARY)
    return [first, _text(("Mission  ", "bold"), queued) + _mission(pulse.mission, width - 9)]


def belief(state: State, width: int, _height: int) -> list[Text]:
    if not (pulse := state.pulse):
        return [_title("Belief", Text(), width)]
    pace = pulse.pace
    gate = _text(("pace gate ", QUIET), (pace.state, _PACE_INKS[pace.state]))
    if pace.state != "off":
        gate += _text((f" {pace.belief_age_ms:.0f}/{pace.pace_ms} ms", QUIET))
    lines = [_title("Belief", gate, width)]
    for layer in pulse.layers:
        name = _fitted(_text((layer.name, TEXT)), 10)
        if layer.free_energy is None:
            lines.append(name + _text(("unwritten", QUIET)))
            continue
        idle = (layer.age_s or 0) > _IDLE_S
        spark = sparkline(list(state.energies[layer.name]), width - 18)
        figure = f"{layer.free_energy:8.{2 if abs(layer.free_energy) < 1000 else 0}f}"
        lines.append(
            name + _text((spark, RULE if idle else ACCENT), (figure, QUIET if idle else ""))
        )
    return lines


def nodes(state: State, width: int, height: int) -> list[Text]:
    if not (pulse := state.pulse):
        return [_title("Nodes", Text(), width)]
    host, room = pulse.host, height - 1
    load = f"cpu {host.cpu_cores / host.cores:.0%} · mem {_size(host.memory_used_mb)}"
    if width >= 56:
        load += f" · disk {_size(host.disk_free_mb)} free"
    lines = [_title("Nodes", _text((load, QUIET)), width)]
    ranks = list(_NODE_MARKS)
    ordered = sorted(pulse.nodes.items(), key=lambda item: ranks.index(item[1].status))
    well = [(name, node) for name, node in ordered if node.status == "ok"]
    unwell = ordered[: len(ordered) - len(well)]
    problems = [line for item in unwell for line in _troubled(*item, width)]
    if len(problems) + bool(well) > room:
        problems = [_troubled(*item, 1000)[0] for item in unwell]
    if len(problems) + bool(well) > room:
        more = f"  and {len(unwell) - room + 1} more; {len(well)} ok"
        return [*lines, *problems[: max(room - 1, 0)], _text((more, QUIET))]
    return lines + problems + _healthy(well, width, room - len(problems))


def chart(state: State, width: int, height: int) -> list[Text]:
    scene, note = state.scene, Text()
    if not state.chart or width < 2 or height < 2:
        empty = _text((("no map yet" if state.pulse else "").center(width), QUIET))
        return [_title("Map", note, width), *[Text()] * (height // 2 - 1), empty]
    note = _text(("{:.0f} × {:.0f} m".format(*state.chart.size_m), QUIET))
    if scene and scene.lost:
        note = _text(("lost", BAD), (" · ", QUIET)) + note
    elif scene and scene.robot:
        note = _text((f"at {scene.robot.x:.1f}, {scene.robot.y:.1f} · ", QUIET)) + note
    return [_title("Map", note, width), *state.chart.draw(scene, width, height - 1)]


def events(state: State, width: int, height: int) -> list[Text]:
    newest = list(state.events)[::-1][: max(height - 1, 0)]
    run = state.braid.session_id if state.braid else ""
    return [_title("Events", Text(), width), *(_happening(event, run) for event in newest)]


def keys(notice: tuple[str, str]) -> Text:
    return _text((" s  STOP ", ALARM), ("  q ", "bold"), ("quit   ", QUIET), notice)


def sparkline(values: Sequence[float | None], width: int) -> str:
    """The newest values, on the right, scaled to their own range."""
    shown = [v if v is not None and math.isfinite(v) else None for v in values[-max(width, 1) :]]
    known = [value for value in shown if value is not None]
    low = min(known, default=0)
    step = max(max(known, default=0) - low, _FLAT_NATS) / (len(_BARS) - 1)
    bars = (" " if value is None else _BARS[round((value - low) / step)] for value in shown)
    return "".join(bars).rjust(width)


def _drive(drive: Drive) -> Text:
    if drive.stopped:
        since = f" {drive.stopped_at.astimezone():%b %d %H:%M:%S}" if drive.stopped_at else ""
        why = (f"{since}  {drive.stop_reason or ''}", TEXT)
        line = _text((" STOPPED ", ALARM), why, ("  until `qualia arm`", QUIET))
    elif not drive.armed:
        line = _text(("disarmed", WARY), ("  until `qualia arm`", QUIET))
    else:
        linear, angular = (round(v, 2) + 0.0 for v in (drive.linear_mps, drive.angular_radps))
        line = _text(
            ("by hand" if drive.teleop else "armed  ", GOOD),
            (f" {linear:5.2f} m/s  {angular:5.2f} rad/s  ", ""),
            (drive.reason, WARY),
        )
    return line


def _mission(mission: Mission | None, width: int) -> Text:
    if mission is None:
        return _text(("none", QUIET))
    order, what = mission.order, mission.kind.replace("_", " ")
    if mission.kind == "goto":
        what += f" {order.route[0]}"
    elif mission.kind == "patrol":
        what += f" to {order.route[mission.leg % len(order.route)]}"
    name = _text((what, ""))
    name.truncate(max(width // 2, 1), overflow="ellipsis")
    status = "stopping" if mission.stopping and mission.is_open else mission.status
    line = _text((f"{status}  ", _MISSION_INKS.get(status, QUIET))) + name
    if mission.is_open and mission.progress:
        done = round(10 * min(max(mission.progress, 0), 1))
        line += _text(("  " + "━" * done, ACCENT), ("─" * (10 - done), RULE))
        line += _text((f" {mission.progress:.0%}", QUIET))
    return line + _text((f"  {_duration(mission.elapsed_s)}  ", QUIET), (mission.reason, TEXT))


def _troubled(name: str, node: NodePulse, width: int) -> list[Text]:
    mark, ink = _NODE_MARKS[node.status]
    words = printable(f"{mark} {name} {node.status}{': ' if node.reason else ''}{node.reason}")
    lines = textwrap.wrap(words, max(width, 10), subsequent_indent="  ", max_lines=3)
    return [_text((line, ink)) for line in lines]


def _healthy(well: Sequence[tuple[str, NodePulse]], width: int, room: int) -> list[Text]:
    """A row each if there is room, else two columns, else a count."""
    mark = _text((f"{_NODE_MARKS['ok'][0]} ", GOOD))

    def cell(name: str, figures: str, size: int) -> Text:
        return _spread(mark + _text((name, TEXT)), _text((figures, QUIET)), size)

    def rate(node: NodePulse) -> str:
        return f"{node.rate_hz:.0f} Hz" if node.rate_hz and node.rate_hz > 0.5 else ""

    if len(well) <= room:
        return [cell(name, f"{rate(node)}{_cost(node)}", width) for name, node in well]
    if (rows := math.ceil(len(well) / 2)) > room:
        return [mark + _text((f"{len(well)} others ok", TEXT))]
    cells = [cell(name, rate(node), (width - 2) // 2) for name, node in well]
    return [Text("  ").join(cells[row::rows]) for row in range(rows)]


def _cost(node: NodePulse) -> str:
    if node.cpu_cores is None or node.memory_mb is None:
        return ""
    return f"{node.cpu_cores:6.0%} cpu{_size(node.memory_mb):>9}"


def _happening(happening: JournalEvent, run: str) -> Text:
    fields = dict(happening.event)
    tag = str(fields.pop("event", ""))
    if "sha256" in fields:
        fields["sha256"] = str(fields["sha256"])[:12]
    if "generation" in fields:
        fields["generation"] = f"generation {fields['generation']}"
    when = datetime.fromtimestamp(happening.stamp_ns / NS_PER_S)
    details = " · ".join(str(value)[:500] for value in fields.values())
    if happening.session_id != run:
        return _text((f"{when:%H:%M:%S}  {tag:<22} {details}  (an earlier run)", QUIET))
    return _text(
        (f"{when:%H:%M:%S}  ", QUIET), (f"{tag:<22} ", _EVENT_INKS.get(tag, TEXT)), (details, TEXT)
    )


def _text(*parts: tuple[str, str]) -> Text:
    return Text.assemble(*((printable(words), style) for words, style in parts))


def _title(name: str, note: Text, width: int) -> Text:
    note = Text(" ") + note if note else note
    rule = "─" * (width - len(name) - 1 - note.cell_len)
    return _text((f"{name} ", "bold"), (rule, RULE)) + note


def _fitted(text: Text, width: int) -> Text:
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def _spread(left: Text, right: Text, width: int) -> Text:
    return _fitted(left, width - right.cell_len) + right


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _size(size_mb: float) -> str:
    return f"{size_mb / 1000:.1f} GB" if size_mb >= 1000 else f"{size_mb:.0f} MB"
