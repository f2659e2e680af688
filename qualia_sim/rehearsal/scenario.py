"""What is rehearsed: a mission, a map with its site, a start and settings, checked together."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from qualia_braid.fly_prior.file import choose_prior
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import MissionRequest, refusing_invalid
from qualia_core.settings import Settings
from qualia_core.settings.docking import Docking
from qualia_core.state.site import HOME, MapPose, Site
from qualia_core.waypoint_tasks import ConfirmTask, TriggerTask, WaitTask, tasks_at
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.explore import ExploreRequest
from qualia_runners.missions.behaviors.patrol import PatrolRequest
from qualia_runners.missions.kinds import MissionKinds, check_plugins
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.scheduling import Conditions
from qualia_runners.missions.store import MissionStore
from qualia_sim.body import Body
from qualia_sim.recorded_people import Tracks
from qualia_sim.rehearsal.docks import with_stand_in
from qualia_sim.rehearsal.site_world import floor_plan
from qualia_sim.scene import SimScene

SAMPLE_LAPS = 3  # of a patrol that is too long to rehearse in full
DETOUR = 3.0  # a lap is allowed this many times its least time
LEG_S = 2.0  # to set off and come to rest
ON_DOCK_M, ON_DOCK_RAD = 0.1, 0.3
START_GAP_M, NUDGE_M = 0.01, 0.1  # a map's walls may be a cell or two thicker than the real ones


@dataclass(frozen=True, eq=False)
class Scenario:
    request: BehaviorRequest
    settings: Settings
    grid: Grid
    """The map that the robot has."""
    plan: Grid
    """The floor plan that it drives in."""
    site: Site
    start: MapPose
    people: bool | None
    limit_s: float
    notes: list[str]
    """Where the rehearsal departs from what was asked."""

    def place_robot(self, error: Pose2, heading: float) -> Pose2:
        """Where the robot stands: on the dock, or as near to `error` from the start as it fits.

        `heading` is for a start that has none.
        """
        start = self.start
        given = Pose2(start.x, start.y, heading if start.yaw is None else start.yaw)
        for dock in self.site.docks.values():
            pose = dock.base_pose
            if pose.is_near(given, ON_DOCK_M, math.pi if start.yaw is None else ON_DOCK_RAD):
                return pose
        scene, body = SimScene(self.plan), Body(self.settings.robot)
        steps = np.linspace(-NUDGE_M, NUDGE_M, 11).tolist()
        nudges = sorted(((x, y) for x in steps for y in steps), key=lambda xy: math.hypot(*xy))
        yaws = [given.yaw, *(np.radians(range(-180, 180, 15)).tolist() * (start.yaw is None))]
        others = (Pose2(start.x + x, start.y + y, yaw) for x, y in nudges for yaw in yaws)
        for poses in ([given @ error], others):
            for pose in poses:
                is_floor = self.plan.at(np.array([pose[:2]]))[0] == FREE
                if is_floor and scene.gap_m(body, pose, 2 * START_GAP_M) > START_GAP_M:
                    return pose
        raise QualiaError(
            f"the robot does not fit at the start, ({start.x:.2f}, {start.y:.2f}): "
            "give one on open floor"
        )


def prepare_all(
    order: dict[str, object],
    each_settings: Sequence[Settings],
    grid: Grid,
    site: Site,
    start: MapPose,
    people: bool | None,
    limit_s: float,
) -> list[Scenario]:
    """One mission under each of some settings.

    Raises `QualiaError` for what the stack would refuse, or no variant could finish.
    """
    if not ((grid.cells == FREE).any() and (grid.cells == OCCUPIED).any()):
        raise QualiaError("the map needs both floor and walls to localize a robot in it")
    if zone := site.zone_at(start.x, start.y):
        raise QualiaError(f"the start is inside the keep-out zone {zone!r}")
    site = site.model_copy(update={"places": {HOME: start} | site.places})
    speed_mps = min(settings.robot.max_speed_mps for settings in each_settings)
    scenarios = []
    for given in each_settings:
        request, notes = _within(limit_s, _checked(order, given, site), site, start, speed_mps)
        settings, own_site = _without_docking_commands(given, site)
        if given.docking.dock_command and site.docks:
            notes.append("The docking commands are not run: the robot docks by its lidar.")
        notes += _notes_on_tasks(request)
        plan = floor_plan(grid, own_site, Body(settings.robot))
        scenario = Scenario(request, settings, grid, plan, own_site, start, people, limit_s, notes)
        scenario.place_robot(Pose2(), 0.0)
        scenarios.append(scenario)
    return scenarios


def _without_docking_commands(settings: Settings, site: Site) -> tuple[Settings, Site]:
    """They would drive the real base."""
    if not settings.docking.dock_command:
        return settings, site
    docks = {name: with_stand_in(dock, Body(settings.robot)) for name, dock in site.docks.items()}
    settings = settings.model_copy(update={"docking": Docking()})
    return settings, site.model_copy(update={"docks": docks})


def _checked(order: dict[str, object], settings: Settings, site: Site) -> BehaviorRequest:
    """By the broker's own checks, and then whatever else the settings name."""
    with refusing_invalid():
        request = MissionKinds(settings).validate(MissionRequest.model_validate(order))
    if isinstance(request, ExploreRequest):
        raise QualiaError(
            "a saved map cannot show what exploring would find: try `qualia bench explore`"
        )
    with (
        tempfile.TemporaryDirectory(prefix="qualia-rehearsal-") as folder,
        closing(MissionStore(Path(folder) / "missions.sqlite", "check")) as store,
    ):
        MissionQueue(store, lambda *_: None, Conditions()).submit(request, site)
    check_plugins(settings)
    choose_prior(settings.fly)
    if settings.sim.people_tracks:
        Tracks.load(settings.sim.people_tracks)
    return request


def _notes_on_tasks(request: BehaviorRequest) -> list[str]:
    kinds = {type(task) for waypoint in request.route for task in tasks_at(waypoint)}
    notes = {
        TriggerTask: "No service is called: each trigger succeeds at once.",
        ConfirmTask: "Each confirmation is given at once.",
    }
    return [note for kind, note in notes.items() if kind in kinds]


def _within(
    limit_s: float, request: BehaviorRequest, site: Site, start: MapPose, speed_mps: float
) -> tuple[BehaviorRequest, list[str]]:
    """A patrol whose laps may not all fit in the limit is cut short, with a note."""
    if (least_s := _least_time_s(request, site, start, speed_mps)) > limit_s:
        raise QualiaError(
            f"the mission takes at least {least_s:,.0f} s, and the limit is {limit_s:,.0f} s"
        )
    if not isinstance(request, PatrolRequest):
        return request, []
    lap_s = _least_time_s(request, site, request.route[-1].resolve(site) or start, speed_mps)
    fitting = max(int(limit_s / (DETOUR * lap_s + LEG_S * len(request.route))), 1)
    if request.laps <= fitting:
        return request, []
    laps = min(fitting, SAMPLE_LAPS)
    note = f"{request.laps:,} laps may not fit in the limit, so the figures are for {laps}."
    return request.model_copy(update={"laps": laps}), [note]


def _least_time_s(request: BehaviorRequest, site: Site, start: MapPose, speed_mps: float) -> float:
    """Of the first lap: straight lines at top speed, and the waits."""
    stops = [start, *filter(None, (waypoint.resolve(site) for waypoint in request.route))]
    length_m = sum(math.hypot(b.x - a.x, b.y - a.y) for a, b in pairwise(stops))
    tasks = (task for waypoint in request.route for task in tasks_at(waypoint))
    waits_s = sum(task.seconds for task in tasks if isinstance(task, WaitTask))
    return length_m / speed_mps + waits_s
