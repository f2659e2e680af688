"""Edits the run's `site.json`: the one writer of its places, docks and zones."""

from collections.abc import Callable
from pathlib import Path

from pydantic import Field, StrictBool, model_validator

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import refusing_invalid
from qualia_core.state.site import (
    HOME,
    KINDS,
    Coordinate,
    Dock,
    MapPose,
    Outline,
    Site,
    SlowZone,
    SpeedLimit,
    Zone,
    noun_of,
)
from qualia_core.state.site_edits import SiteEdits
from qualia_core.storage.files import write_model
from qualia_core.strict_model import Strict

ON_DOCK_M = 0.2


class PlaceBody(Strict):
    """With no x and y, the place is where the robot stands."""

    x: Coordinate | None = None
    y: Coordinate | None = None
    yaw: Coordinate | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> "PlaceBody":
        if (self.x is None) != (self.y is None) or (self.x is None and self.yaw is not None):
            raise ValueError("give both x and y, or nothing for where the robot stands")
        return self


class ZoneBody(Strict):
    polygon: Outline
    more_rings: list[Outline] = Field(default=[])
    """Holes in it, or further parts of it."""

    @property
    def rings(self) -> list[list[MapPose]]:
        return [[MapPose(x=x, y=y) for x, y in ring] for ring in (self.polygon, *self.more_rings)]


class SlowZoneBody(ZoneBody):
    max_speed_mps: SpeedLimit

    @property
    def zone(self) -> SlowZone:
        return SlowZone(rings=self.rings, max_speed_mps=self.max_speed_mps)


class DockBody(Strict):
    """The robot is standing on the dock."""

    backwards: StrictBool | None = None
    """Whether it reversed onto it. If that is not given, the scan decides."""


class SiteEditor:
    def __init__(
        self, path: Path, write_through: Callable[[SiteEdits], list[str]] = lambda _: []
    ) -> None:
        self._path, self._write_through = path, write_through
        self._keyframe_poses: Floats | None = None
        self.site = Site.load(path)
        self.robot: Pose2 | None = None
        """Where the robot stands, if that is known."""

    def set_default_home(self, pose: Pose2) -> None:
        """Make a pose the place `home`, if the map has none."""
        if not self.site.home:
            self._replace("places", HOME, MapPose(**pose._asdict()))

    def follow(self, keyframe_poses: Floats) -> None:
        self._keyframe_poses = keyframe_poses
        self._save(self.site)

    def edit(self, kind: str, name: str, json: str) -> list[str]:
        """Set a place or a zone or, given no JSON, remove any entry. Returns warnings."""
        if kind not in KINDS:
            raise RefusedError(ErrorCode.INVALID, f"{kind!r} is none of {', '.join(KINDS)}")
        dock = self.site.docks.get(name.strip()) if kind == "docks" else None
        with refusing_invalid():
            if not json:
                self._remove(kind, name.strip())
            elif kind == "places":
                self._replace(kind, name, self._place(PlaceBody.model_validate_json(json)))
            elif kind == "zones":
                self._replace(kind, name, self._zone(ZoneBody.model_validate_json(json)))
            elif kind == "slow_zones":
                self._replace(kind, name, SlowZoneBody.model_validate_json(json).zone)
            else:
                raise RefusedError(ErrorCode.INVALID, "a dock is learned while the robot is on it")
        warnings = self._covered_by(name.strip()) if kind == "zones" and json else []
        if dock and self.robot and dock.base_pose.distance_m(self.robot) < ON_DOCK_M:
            warnings.append("the robot is on that dock, and may need to be moved off it by hand")
        return warnings + self._pass_on(kind, name)

    def set_dock(self, name: str, dock: Dock) -> list[str]:
        """Keep a dock that has been learned. Returns warnings."""
        self._refuse_in_zone(dock.pose)
        with refusing_invalid():
            self._replace("docks", name, dock)
        return self._pass_on("docks", name)

    def _pass_on(self, kind: str, name: str) -> list[str]:
        value = getattr(self.site.unanchored(), kind).get(name.strip())
        return self._write_through(SiteEdits.model_validate({kind: {name.strip(): value}}))

    def _covered_by(self, name: str) -> list[str]:
        region, warnings = self.site.zones[name].region, []
        if self.robot and region.contains(self.robot.x, self.robot.y):
            warnings.append(f"the zone {name!r} covers the robot: drive it out by hand")
        docks = {dock_name: dock.pose for dock_name, dock in self.site.docks.items()}
        for noun, poses in ("place", self.site.places), ("dock", docks):
            if names := [repr(n) for n, pose in poses.items() if region.contains(pose.x, pose.y)]:
                covered = f"the {noun}{'s' if names[1:] else ''} {', '.join(names)}"
                warnings.append(
                    f"the zone {name!r} covers {covered}, where the robot cannot go now"
                )
        return warnings

    def _place(self, body: PlaceBody) -> MapPose:
        if body.x is not None and body.y is not None:
            pose = MapPose(x=body.x, y=body.y, yaw=body.yaw)
        elif self.robot:
            pose = MapPose(**self.robot._asdict())
        else:
            raise RefusedError(
                ErrorCode.CONFLICT, "the robot does not know where it is: give x and y"
            )
        self._refuse_in_zone(pose)
        return pose

    def _refuse_in_zone(self, pose: MapPose) -> None:
        if zone := self.site.zone_at(pose.x, pose.y):
            raise RefusedError(ErrorCode.INVALID, f"that is inside the keep-out zone {zone!r}")

    def _zone(self, body: ZoneBody) -> Zone:
        zone = Zone(rings=body.rings)
        if (home := self.site.home) and zone.region.contains(home.x, home.y):
            raise RefusedError(ErrorCode.CONFLICT, "that zone would cover home: move home first")
        return zone

    def _remove(self, kind: str, name: str) -> None:
        kept = dict(getattr(self.site, kind))
        if kept.pop(name, None) is None:
            raise RefusedError(ErrorCode.NOT_FOUND, f"there is no {noun_of(kind)} {name!r}")
        if (kind, name) == ("places", HOME):
            raise RefusedError(ErrorCode.CONFLICT, "home can be moved, but not removed")
        self._save(self.site.model_copy(update={kind: kept}))

    def _replace(self, kind: str, name: str, value: MapPose | Zone | Dock) -> None:
        entries = getattr(self.site, kind) | {name: value}
        self._save(Site.model_validate(dict(self.site) | {kind: entries}))

    def _save(self, site: Site) -> None:
        if self._keyframe_poses is not None:
            site = site.follow(self._keyframe_poses)
        if site != self.site:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_model(self._path, site)
            self.site = site
