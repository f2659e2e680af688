"""Markers for RViz and Foxglove. Each array replaces the one before it."""

import math
from collections.abc import Iterable
from typing import Any

from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import Site, Zone
from qualia_core.text import printable
from qualia_ros import convert

AMBER, CYAN = (1.0, 0.65, 0.0, 0.8), (0.0, 0.75, 0.85, 1.0)
GREEN, RED = (0.1, 0.65, 0.3, 1.0), (0.9, 0.15, 0.15, 1.0)
YELLOW, BLUE = (0.85, 0.75, 0.1, 1.0), (0.2, 0.45, 0.95, 1.0)
PERSON_HEIGHT_M, FORECAST_S = 1.0, 1.0


def people(header: Any, walkers: Iterable[tuple[Floats, Floats, float]]) -> Any:
    """A cylinder for each position and radius, and an arrow for each velocity."""
    markers = []
    for position, velocity, radius_m in walkers:
        size = 2 * radius_m, 2 * radius_m, PERSON_HEIGHT_M
        body = _marker("bodies", Marker.CYLINDER, AMBER, size, Pose2(*position))
        body.pose.position.z = PERSON_HEIGHT_M / 2
        length = max(math.hypot(*velocity) * FORECAST_S, 0.01), 0.05, 0.05
        heading = Pose2(*position)._replace(yaw=math.atan2(velocity[1], velocity[0]))
        markers += [body, _marker("velocities", Marker.ARROW, AMBER, length, heading)]
    return _array(header, markers)


def frontiers(header: Any, points: Floats) -> Any:
    dots = _marker("frontiers", Marker.POINTS, CYAN, (0.08, 0.08, 0.0), points=points.tolist())
    return _array(header, [dots] if len(points) else [])


def site(header: Any, value: Site) -> Any:
    markers = []
    for name, place in value.places.items():
        pose = Pose2(place.x, place.y, place.yaw or 0.0)
        kind, size = Marker.ARROW, (0.4, 0.08, 0.08)
        if place.yaw is None:
            kind, size = Marker.SPHERE, (0.2, 0.2, 0.2)
        markers += [_marker("places", kind, GREEN, size, pose), _label(name, GREEN, pose)]
    for name, zone in value.zones.items():
        markers += _outline("zones", name, zone, RED)
    for name, zone in value.slow_zones.items():
        markers += _outline("slow_zones", f"{name} ({zone.max_speed_mps:g} m/s)", zone, YELLOW)
    for name, dock in value.docks.items():
        pose = dock.base_pose
        arrow = _marker("docks", Marker.ARROW, BLUE, (0.4, 0.08, 0.08), pose)
        markers += [arrow, _label(name, BLUE, pose)]
        if dock.shape:
            markers.append(_marker("docks", Marker.POINTS, BLUE, (0.02, 0.02, 0), pose, dock.shape))
    return _array(header, markers)


def _outline(group: str, label: str, zone: Zone, color: tuple[float, ...]) -> list[Any]:
    loops = ([(corner.x, corner.y) for corner in (*ring, ring[0])] for ring in zone.rings)
    lines = [_marker(group, Marker.LINE_STRIP, color, (0.05, 0, 0), points=loop) for loop in loops]
    return [*lines, _label(label, color, Pose2(*zone.region.rings[0].mean(axis=0)))]


def _label(text: str, color: tuple[float, ...], pose: Pose2) -> Any:
    marker = _marker("names", Marker.TEXT_VIEW_FACING, color, (0, 0, 0.25), pose)
    marker.text, marker.pose.position.z = printable(text), 0.4
    return marker


def _marker(
    group: str,
    kind: int,
    color: tuple[float, ...],
    size: tuple[float, ...],
    pose: Pose2 | None = None,
    points: Iterable[tuple[float, float]] = (),
) -> Any:
    return Marker(
        ns=group,
        type=kind,
        pose=convert.pose(pose or Pose2()),
        scale=Vector3(**dict(zip("xyz", map(float, size), strict=True))),
        color=ColorRGBA(**dict(zip("rgba", color, strict=True))),
        points=[Point(x=float(x), y=float(y)) for x, y in points],
    )


def _array(header: Any, markers: list[Any]) -> Any:
    markers = [Marker(action=Marker.DELETEALL), *markers]
    for number, marker in enumerate(markers):
        marker.header, marker.id = header, number
    return MarkerArray(markers=markers)
