"""The HTML report's map and timeline."""

import base64
import math

import numpy as np

from qualia_arena_recorder.audit import wording
from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.markup import Child, Markup, tag
from qualia_arena_recorder.audit.report import Report
from qualia_arena_recorder.audit.scene import Scene
from qualia_core.geometry.pose import Floats
from qualia_core.mapfiles import encode_picture

WIDTH = 1000  # of the drawing, in its own units


def map_figure(scene: Scene, report: Report) -> Markup:
    scale = WIDTH / (scene.high[0] - scene.low[0])
    height = (scene.high[1] - scene.low[1]) * scale

    def drawn(points: Floats) -> Floats:
        return np.round((points - (scene.low[0], scene.high[1])) * (scale, -scale), 1)

    def dot(point: Floats, kind: str, radius: int) -> Markup:
        x, y = drawn(point)
        return tag("circle", cx=x, cy=y, r=radius, class_=kind)

    shapes: list[Child] = []
    if grid := scene.grid:
        height_m, width_m = np.multiply(grid.cells.shape, grid.resolution_m)
        x, y = drawn(np.add(grid.origin, (0, height_m)))
        href = f"data:image/png;base64,{base64.b64encode(encode_picture(grid, 'PNG')).decode()}"
        size = {"width": round(width_m * scale, 1), "height": round(height_m * scale, 1)}
        shapes.append(tag("image", href=href, x=x, y=y, **size))
    for points, is_after in scene.strokes:
        listed = " ".join(f"{x:g},{y:g}" for x, y in drawn(points))
        shapes.append(tag("polyline", points=listed, class_="after" if is_after else "path"))
    keys = {}
    if scene.strokes:
        shapes += (
            dot(scene.strokes[0].points[0], "start", 11),
            dot(scene.strokes[-1][0][-1], "end", 11),
        )
        keys = {"start": "start", "path": "path, as the robot believed it", "end": "end"}
    if any(stroke.is_after_cause for stroke in scene.strokes):
        keys["after"] = "after the cause"
    if report.cause and (pose := report.cause.pose):
        shapes.append(dot(np.array([pose.x, pose.y]), "cause", 26))
        keys["cause"] = f"the cause, at ({pose.x:.2f}, {pose.y:.2f})"
    if report.cause and (pose := report.cause.blocked_at):
        shapes.append(dot(np.array([pose.x, pose.y]), "blocked", 14))
        keys["blocked"] = "where the way was blocked"
    bar_m = _round_length_m(WIDTH / 5 / scale)
    shapes += (
        tag("path", d=f"M25 {height - 25:.0f}h{bar_m * scale:.1f}", class_="scale"),
        tag("text", f"{bar_m:g} m", x=25, y=round(height - 40)),
    )
    picture = tag("svg", *shapes, viewBox=f"0 0 {WIDTH} {height:.0f}", role="img", aria_label="Map")
    legend = (tag("span", tag("i", class_=kind), text) for kind, text in keys.items())
    return tag("figure", picture, tag("figcaption", *legend), id="map")


def timeline(report: Report, from_ns: int, to_ns: int) -> Markup:
    """A row for each stage. It is plain HTML, so that its words keep their size on a phone."""

    def bar(start_ns: int, end_ns: int, kind: str, title: str) -> Markup:
        left, right = (
            100 * (min(max(time_ns, from_ns), to_ns) - from_ns) / max(to_ns - from_ns, 1)
            for time_ns in (start_ns, end_ns)
        )
        style = f"left:min({left:.2f}%,100% - 3px);width:{right - left:.2f}%"
        return tag("i", class_=kind, style=style, title=title)

    rows: dict[str, list[Markup]] = {}
    if report.missions:
        rows["mission"] = [
            bar(m.submitted_ns, m.ended_ns or to_ns, "wrong" if m.went_wrong else "fine", m.title)
            for m in report.missions
        ]
    rows |= {stage.value: [] for stage in Stage}
    for each in report.story:
        rows[each.stage.value].append(bar(each.start_ns, each.end_ns, "episode", each.text))
    if cause := report.cause:
        rows[cause.stage.value].append(bar(cause.start_ns, cause.end_ns, "first", cause.text))
    gaps = [gap for gap in report.unusable if gap.to_ns > from_ns and gap.from_ns < to_ns]
    if gaps:
        rows["no evidence"] = [bar(gap.from_ns, gap.to_ns, "gap", str(gap)) for gap in gaps]
    cells = [
        cell
        for name, bars in rows.items()
        for cell in (tag("span", name), tag("div", *bars, class_="track", data_row=name))
    ]
    times = (wording.moment(time_ns, report) for time_ns in (from_ns, to_ns))
    axis = tag("div", *(tag("span", text) for text in times), class_="axis")
    keys = {"first": "the cause"} if cause else {}
    if any(not cause or each.start_ns != cause.start_ns for each in report.story):
        keys["episode"] = "other trouble" if cause else "trouble"
    legend = (tag("span", tag("i", class_=kind), text) for kind, text in keys.items())
    grid = tag("div", *cells, tag("span"), axis, class_="rows")
    return tag("figure", grid, tag("figcaption", *legend), id="timeline")


def _round_length_m(most_m: float) -> float:
    power = 10.0 ** math.floor(math.log10(most_m))
    return max(step * power for step in (1, 2, 5) if step == 1 or step * power <= most_m)
