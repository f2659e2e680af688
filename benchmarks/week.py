"""A week alone, on the cores: people, power cuts, a small battery, and a timer's missions.

    python -m benchmarks.week [--map aws_small_house] [--robot NAME] [--seed N] [--days N]

The robot maps the building, is put on its dock and learns it. After that nobody helps. Exits 1 if
it hits anything, runs flat, or fails a mission that no power cut has ended.
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import DATA
from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE
from qualia_core.mapfiles import load_map, save_map
from qualia_core.missions import MissionRequest
from qualia_core.settings.load import load_settings
from qualia_core.state.home import Home
from qualia_core.state.site import MapPose
from qualia_runners.missions.store import StoredMission
from qualia_sim.bench import Trial
from qualia_sim.devices import SimulatedDevices
from qualia_sim.raycast import Walls, largest_region, random_pose
from qualia_sim.stack import TICK_S, SimulatedStack
from qualia_sim.world import World

HOUR_S, DAY_S, SKIP_S, GLANCE_S = 3600, 86_400, 10, 900
TIMER = ((2, "cover", True), (8, "patrol", True), (13, "patrol", False), (18, "patrol", True))
"""The hour, the kind, and whether a `dock` is queued behind it."""
TASKS = (
    [{"kind": "wait", "seconds": 3}, {"kind": "picture"}],
    [{"kind": "trigger", "service": "lamp"}, {"kind": "picture"}],
    [{"kind": "picture"}],
    [],
)
SITUATION = {
    "sim.people": True,
    "sim_dock.shape": "v",
    "sim_dock.start_docked": False,
    "sim_dock.contact_failures": 0.1,
    "sim_battery.capacity_wh": 10.0,
    "sim_battery.start_charge": 1.0,
    "waking.arm": True,
}


class Week:
    def __init__(self, folder, plan, seed, settings):
        self.world = world = World.from_settings(plan, seed, settings)
        self._settings, self._random = settings, np.random.default_rng(seed)
        self.home, self._map_yaml = Home(folder / "home"), folder / "map" / "map.yaml"
        self.home.path.mkdir()
        self.devices, self.submitted, self.errors = SimulatedDevices(world), [], []
        self.time_s = self.simulated_s = self.worst_error_m = 0.0
        self.waking_s = []
        self._commission()

    def _commission(self):
        world, battery = self.world, self.world.battery
        world.battery = None
        (exploration := Trial(world, self._settings, BeliefRisk())).run()
        save_map(self._map_yaml.parent, grid := exploration.grid)
        world.battery, self._driven_from_m = battery, world.distance_m
        world.put_on_dock()
        self._boot(MapPose(**world.start.between(world.truth)._asdict()))
        self._run(60, until=lambda: self.robot.poses.pose)
        self.robot.add_dock("dock")
        room_m = Footprint(self._settings.robot).reach_m + 0.35
        floor = largest_region((Walls(grid).wall_distance_m() > room_m) & (grid.cells == FREE))
        places = (random_pose(grid, floor, self._random) for _ in range(100))
        places = (each for each in places if each.distance_m(self.robot.poses.pose) > 1)
        waypoints = [p._asdict() | {"tasks": t} for t, p in zip(TASKS, places, strict=False)]
        self._orders = {"patrol": {"waypoints": waypoints}, "cover": {"width_m": 0.35}}
        self.time_s, self.waking_s = 0.0, []

    def live(self, day):
        """The power is cut twice: at any time, and during one of the timer's missions."""
        hour, *_ = TIMER[self._random.integers(len(TIMER))]
        cuts_s = self._random.uniform(0, DAY_S), hour * HOUR_S + self._random.uniform(2, 150)
        events = [(at_s, None, False) for at_s in cuts_s]
        events += [(hour * HOUR_S, kind, docks) for hour, kind, docks in TIMER]
        for at_s, kind, docks in sorted(events, key=lambda event: event[0]):
            self._run(day * DAY_S + at_s - self.time_s)
            if kind:
                orders = [{"kind": kind} | self._orders[kind], *[{"kind": "dock"}] * docks]
                self.submitted += [self.robot.submit(MissionRequest(**each)) for each in orders]
            else:
                self._reboot()
        self._run((day + 1) * DAY_S - self.time_s)

    def _reboot(self):
        self.robot.cut_power()
        for _ in range(round(5 / TICK_S)):
            self.world.step()
        self._boot()
        booted_s = self.time_s
        self._run(600, until=lambda: self.robot.poses.pose)
        self.waking_s.append(self.time_s - booted_s)

    def _boot(self, initial_pose=None):
        given = self.world, self._settings, self.home, self._map_yaml
        self.robot = SimulatedStack(*given, devices=self.devices, initial_pose=initial_pose)
        self.robot.warnings.extend(self.errors)
        self.errors, self.robot.on_end = self.robot.warnings, self._log
        self._log("booted")

    def _log(self, event):
        day, second = divmod(int(self.time_s), DAY_S)
        when = f"Day {day + 1} {time.strftime('%H:%M:%S', time.gmtime(second))}"
        print(f"{when}, {self.world.battery.charge:4.0%}: {event}", flush=True)

    def _run(self, duration_s, until=lambda: False):
        """Parked time is skipped, but for a few seconds in each quarter of an hour."""
        robot, world, end_s = self.robot, self.world, self.time_s + duration_s
        while self.time_s < end_s and not (until() or world.is_dead):
            if robot.is_parked and self.time_s % GLANCE_S > 2 and end_s - self.time_s > SKIP_S:
                step_s = min(SKIP_S, GLANCE_S - self.time_s % GLANCE_S + TICK_S)
                robot.skip(step_s)
            else:
                robot.tick()
                step_s, self.simulated_s = TICK_S, self.simulated_s + TICK_S
                if pose := robot.poses.pose:
                    error_m = pose.distance_m(world.start.between(world.truth))
                    self.worst_error_m = max(self.worst_error_m, error_m)
            self.time_s += step_s

    def missions(self):
        with closing(sqlite3.connect(self.home.missions)) as database:
            rows = database.execute("SELECT record FROM missions")
            return [StoredMission.model_validate_json(record) for (record,) in rows]

    def report(self):
        """Returns whether it needed no help."""
        world, missions = self.world, self.missions()
        timers = [entry for entry in missions if entry.id in self.submitted]
        print("\n| Mission | Completed | Ended by a power cut | Otherwise |\n|---|---|---|---|")
        for title, group in (
            *(
                (kind, [e for e in timers if e.kind == kind])
                for kind in ("patrol", "cover", "dock")
            ),
            ("trips to charge", [entry for entry in missions if entry.goes_first]),
        ):
            ends = Counter(entry.code or entry.status for entry in group)
            done, cut = ends.pop("completed", 0), ends.pop("run_ended", 0)
            print(f"| {title} | {done} | {cut} | {dict(ends) or 0} |")
        failed = [entry for entry in timers if entry.code not in ("", "run_ended") or entry.is_open]
        covers = [entry.reason for entry in timers if entry.kind == "cover" and not entry.code]
        store = self.robot.store
        print(
            f"\nDriven: {world.distance_m - self._driven_from_m:.0f} m, in "
            f"{self.simulated_s / HOUR_S:.1f} h that were simulated in full.",
            f"Collisions: {world.collisions}; walked into {world.contacts} times.",
            f"Lowest charge: {world.battery.lowest:.1%}.",
            f"Power cuts: {len(self.waking_s)}; localized within {max(self.waking_s):.1f} s.",
            f"Largest pose error: {self.worst_error_m:.2f} m.",
            f"Waypoints skipped: {sum(entry.skipped for entry in timers)}; "
            f"tasks failed: {sum(store.results.failures(entry.id) for entry in timers)}; "
            f"{len(self.devices.pictures)} pictures, {self.devices.calls} calls.",
            *covers,
            *(entry for entry in missions if entry.code not in ("", "run_ended")),
            *self.errors,
            sep="\n",
        )
        return not (world.collisions or world.is_dead or failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--map", default="aws_small_house")
    parser.add_argument("--robot")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=7)
    given = parser.parse_args()
    settings = load_settings(flags=SITUATION, robot=given.robot)
    plan = load_map(DATA / "maps" / given.map)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        week = Week(Path(folder), plan, given.seed, settings)
        for day in range(given.days):
            week.live(day)
            print(
                f"Day {day + 1}: {week.world.collisions} collisions, lowest charge "
                f"{week.world.battery.lowest:.0%}, {time.process_time():.0f} s of CPU",
                flush=True,
            )
        sys.exit(not week.report())


if __name__ == "__main__":
    main()
