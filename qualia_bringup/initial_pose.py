"""Reads `--initial-pose`."""

import re

from pydantic import ValidationError

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import Grid
from qualia_core.state.site import MapPose, Site

OFF_MAP_M = 2.0


def initial_pose_of(text: str, grid: Grid, site: Site) -> MapPose:
    """A place's name or a dock's, or else `X Y` or `X Y YAW`."""
    named = {name: dock.pose for name, dock in site.docks.items()} | site.places
    if pose := named.get(text.strip()):
        return pose
    try:
        values = [float(word) for word in re.split(r"[\s,()\[\]]+", text) if word]
    except ValueError:
        raise QualiaError(
            f"the initial pose {text!r} is not X,Y,YAW, or a place or a dock of the map; "
            f"it has {', '.join(named) or 'none'}"
        ) from None
    has_decimal_commas = re.search(r"\d,\d", text) and re.search(r"\d ", text)
    if len(values) not in (2, 3) or has_decimal_commas:
        raise QualiaError(f"{text!r} is not X,Y or X,Y,YAW (write decimals with a point)")
    try:
        pose = MapPose.model_validate(dict(zip(("x", "y", "yaw"), values, strict=False)))
    except ValidationError:
        raise QualiaError(f"the initial pose {text!r} is not a valid pose") from None
    left, bottom = grid.origin
    height_m, width_m = (count * grid.resolution_m for count in grid.cells.shape)
    right, top = left + width_m, bottom + height_m
    if max(left - pose.x, pose.x - right, bottom - pose.y, pose.y - top) > OFF_MAP_M:
        raise QualiaError(
            f"the initial pose {text!r} is outside the map, which reaches from "
            f"({left:.1f}, {bottom:.1f}) to ({right:.1f}, {top:.1f})"
        )
    return pose
