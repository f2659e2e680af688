"""The demo's patrols: once it has explored, it drives on until it can train its first model."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.ndimage import distance_transform_edt

from qualia_cli.agent_client import AgentClient
from qualia_cli.options import print_error
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, Grid
from qualia_core.mapfiles import load_map
from qualia_core.missions import Mission
from qualia_core.state.flags import ArmSwitch
from qualia_core.state.home import Home
from qualia_core.state.run import EXPLORE_FRONTIER, Run
from qualia_core.waypoint_tasks import TaskWaypoint
from qualia_jepa_runtime.registry.records import Overview
from qualia_jepa_runtime.training.scheduler import can_train, is_torch_pending
from qualia_runners.missions.behaviors.patrol import PatrolRequest

Found = TypeVar("Found")

POLL_S = 1.0
ATTEMPTS = 3
USABLE = 0.85  # the fraction of a mission's time that counts as driving
REGISTRY_START_S = 30.0
WAYPOINTS, CLEARANCE_M = 4, 0.45
NEEDED_NODES = {"agent", "mission_broker", "recorder", "registry"}


def start_demo_patrol(home: Path | None) -> None:
    threading.Thread(target=_patrol_when_up, args=(home,), daemon=True).start()


def _patrol_when_up(home: Path | None) -> None:
    def our_run() -> Run | None:
        run = Run.live(Home.find(home))
        return run if run.launcher_pid == os.getpid() else None

    run = _until(our_run)
    will_train = (is_torch_pending() or can_train()) and run.settings.learning.automatic
    if will_train and set(run.nodes) >= NEEDED_NODES:
        try:
            _patrol(AgentClient(home, name="demo"), run)
        except QualiaError as error:
            print_error(f"no more patrols: {error}")


def _patrol(agent: AgentClient, run: Run) -> None:
    """An operator who cancels, stops or disarms, or rolls the model back, is not overruled."""
    random, wanted_s = np.random.default_rng(0), run.settings.learning.min_driving_s
    switch = ArmSwitch(run)
    mission = _wait_for_end(agent, EXPLORE_FRONTIER)
    last_halt_ns = switch.read().last_halt_ns
    needed_s = wanted_s - USABLE * mission.elapsed_s
    for _ in range(ATTEMPTS):
        while needed_s > 0 and mission.status == "completed" and not _overview(agent).generations:
            order = patrol_of(load_map(run.map_folder), random).model_dump_json()
            if any(other.status == "cancelled" for other in _wait_until_idle(agent)):
                raise QualiaError("the operator has cancelled a mission")
            if not (now := switch.read()).may_move or now.last_halt_ns != last_halt_ns:
                raise QualiaError("the robot has been stopped or disarmed")
            patrol = agent.request("POST", "missions", body=order)
            if patrol["status"] == "queued":  # it must not start after the operator's mission
                agent.request("POST", "missions", patrol["id"], "cancel")
                raise QualiaError("the robot is not free")
            print_error(f"patrolling, for about {needed_s:.0f} s more of driving to learn from")
            mission = _wait_for_end(agent, patrol["id"])
            last_halt_ns = switch.read().last_halt_ns
            needed_s -= USABLE * mission.elapsed_s
        overview = _wait_for_training(agent, run)
        if overview.generations or mission.status != "completed" or not can_train():
            return
        needed_s = max(wanted_s - overview.new_driving_s, 1)


def _wait_until_idle(agent: AgentClient) -> list[Mission]:
    """The run's missions, as soon as none is open."""

    def all_ended() -> list[Mission] | None:
        missions = list(map(Mission.model_validate, agent.request("GET", "missions")))
        return None if any(mission.is_open for mission in missions) else missions

    return _until(all_ended)


def patrol_of(grid: Grid, random: np.random.Generator) -> PatrolRequest:
    clearance_m = distance_transform_edt(grid.cells == FREE) * grid.resolution_m
    clear = grid.centres(*np.nonzero(clearance_m >= min(CLEARANCE_M, clearance_m.max())))
    points = random.choice(clear, WAYPOINTS).tolist()
    return PatrolRequest(waypoints=[TaskWaypoint(x=x, y=y) for x, y in points])


def _wait_for_end(agent: AgentClient, mission_id: str) -> Mission:
    def ended() -> Mission | None:
        mission = Mission.model_validate(agent.request("GET", "missions", mission_id))
        return None if mission.is_open else mission

    return _until(ended)


def _wait_for_training(agent: AgentClient, run: Run) -> Overview:
    """Wait while the last of the driving is sealed, and the registry trains on it."""
    quiet_s, busy_s = run.settings.evidence.segment_s + REGISTRY_START_S, time.monotonic()
    while not (overview := _overview(agent)).generations and time.monotonic() - busy_s < quiet_s:
        busy_s = time.monotonic() if overview.improving or is_torch_pending() else busy_s
        time.sleep(POLL_S)
    return overview


def _overview(agent: AgentClient) -> Overview:
    return _until(lambda: Overview.model_validate(agent.request("GET", "models")))


def _until(attempt: Callable[[], Found | None]) -> Found:
    """Retry until there is a result, since any node may be starting or restarting."""
    while True:
        with suppress(QualiaError):
            if (found := attempt()) is not None:
                return found
        time.sleep(POLL_S)
