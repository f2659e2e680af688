"""Whether a rehearsal's 90% interval for one run holds the live simulated stack's time.

    python -m benchmarks.rehearsal [--seed N] [--only N ...] [--speed X] [--keep DIR] [--no-live]

The seed draws ten missions. Each is rehearsed with `qualia rehearse`, and then run once under
`qualia up --sim`, with the same settings and a seed that no variant had. A live run that fails is
a miss. `--keep` stores the maps, rehearsals and live times, and uses those that it finds, so the
work can be done in parts.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml

from benchmarks import DATA
from benchmarks.launched import QUALIA, Launched
from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_map, save_map
from qualia_core.settings import Settings, load_settings
from qualia_core.state.home import Home
from qualia_core.state.site import SITE_FILE, MapPose, Site, SlowZone, Zone
from qualia_core.storage.files import write_model
from qualia_sim.bench import Trial
from qualia_sim.raycast import Walls, largest_region, random_pose
from qualia_sim.rehearsal.intervals import of_one_run
from qualia_sim.stack import SimulatedStack
from qualia_sim.world import World

HOUSE, STORE = "aws_small_house/map.yaml", "aws_bookstore/map.yaml"
DEPOT, OFFICE = "nav2_depot/depot.yaml", "mrpb_office02/map.yaml"
PEOPLE = {"sim": {"people": True}}
DOCKED = {"sim_dock": {"shape": "v"}, "sim_battery": {"capacity_wh": 40.0}}
NEAR_A_DOCK = DOCKED | {"sim_dock": {"shape": "box", "start_docked": False}}
LEG_M, ROOM_M = (2.5, 5.0), 0.55
LIVE_LIMIT_S = 240


@dataclass(frozen=True)
class Case:
    title: str
    plan: str
    kind: str = "goto"
    stops: int = 1
    robot: str | None = None
    settings: dict = field(default_factory=dict)
    zone: str = ""


CASES = (
    Case("Goto", HOUSE),
    Case("Patrol with tasks, among people", HOUSE, "patrol", 2, settings=PEOPLE),
    Case("Dock", HOUSE, "dock", 0, settings=NEAR_A_DOCK),
    Case("Goto from a dock", OFFICE, settings=DOCKED),
    Case("Goto, as a TurtleBot 3 Waffle", OFFICE, robot="turtlebot3_waffle"),
    Case("Patrol, as Pinkie", STORE, "patrol", 2, robot="pinkie"),
    Case("Goto past a slow zone", STORE, zone="slow_zones"),
    Case("Goto round a keep-out zone", DEPOT, zone="zones"),
    Case("Patrol among people", DEPOT, "patrol", 3, settings=PEOPLE),
    Case("Cover 2 × 2 m", DEPOT, "cover"),
)


class Mission:
    """In the house, the saved map is the one that SLAM makes. Elsewhere it is the plan itself."""

    def __init__(self, case, seed, folder):
        self.case, self.seed, self.folder = case, seed, folder
        folder.mkdir(parents=True, exist_ok=True)
        self._config = folder / "given.yaml"
        self._config.write_text(yaml.safe_dump({"/**": {"ros__parameters": case.settings}}))
        self._settings = load_settings(self._config, robot=case.robot)
        self._plan = DATA / "maps" / case.plan
        self._world = World.from_settings(load_map(self._plan), seed, self._settings)
        grid, self._map_from_plan = self._saved_map()
        save_map(folder / "map", grid)
        self._start = self._map_from_plan @ self._world.start
        stops = self._stops(grid)
        self.order = self._order(stops)
        write_model(folder / "map" / SITE_FILE, self._site(stops))

    def rehearse(self):
        if not (kept := self.folder / "rehearsal.json").exists():
            flags = ["--file", "-", "--start", self._start_text, "--config", self._config, "--json"]
            flags += ["--picture", self.folder / "rehearsal.png", *self._flags]
            command = [*QUALIA, "rehearse", *map(str, flags)]
            order = json.dumps(self.order)
            kept.write_text(subprocess.check_output(command, input=order, text=True))
        return json.loads(kept.read_text())

    def live(self, speed):
        """The time, and the load average over the run's last minute."""
        if not (kept := self.folder / "live.json").exists():
            kept.write_text(json.dumps([self._run_live(speed), os.getloadavg()[0]]))
        return json.loads(kept.read_text())

    def _run_live(self, speed):
        """The mission's own `elapsed_s`, or None if it was no success."""
        flags = [self._plan, *self._flags, "--initial-pose", self._start_text]
        flags += ["--seed", self.seed, "--speed", speed]
        with tempfile.TemporaryDirectory() as folder:
            with Launched(Path(folder), flags, self.case.settings) as stack:
                stack.until(lambda: "found at" in stack.log.read_text(), "a pose")
                time.sleep(1 / speed)
                route = f"/missions/{stack.post('/missions', self.order)['id']}"

                def ended():
                    record = stack.get(route)
                    return record and record["status"] not in ("queued", "running") and record

                record = stack.until(ended, "the mission's end", LIVE_LIMIT_S)
            score = json.loads((stack.run.folder / "truth" / "score.json").read_text())
        if record["status"] != "completed" or record["skipped"] or score["collisions"]:
            print(f"{record['status']}: {record['reason']}; {score['collisions']} collisions")
            return None
        return record["elapsed_s"]

    @property
    def _start_text(self):
        return ",".join(f"{part:.3f}" for part in self._start)

    @property
    def _flags(self):
        robot = ["--robot", self.case.robot] if self.case.robot else []
        return ["--map", self.folder / "map", *robot]

    def _saved_map(self):
        plan = self._world.walls.plan
        if self.case.plan != HOUSE:
            return plan, Pose2()
        world, kept = World(plan, seed=1), self.folder.parent / "explored"
        if not kept.exists():
            (trial := Trial(world, Settings(), BeliefRisk())).run()
            save_map(kept, trial.grid)
        return load_map(kept), world.start.inverse()

    def _stops(self, grid):
        random, stops = np.random.default_rng(self.seed), [self._start]
        room_m = 1.4 if self.case.kind == "cover" else ROOM_M
        distance_m = Walls(grid).wall_distance_m()
        floor = largest_region((distance_m > 0.3) & (grid.cells == FREE)) & (distance_m > room_m)
        while len(stops) <= self.case.stops:
            if (
                LEG_M[0]
                < (pose := random_pose(grid, floor, random)).distance_m(stops[-1])
                < LEG_M[1]
            ):
                stops.append(pose)
        return stops[1:]

    def _order(self, stops):
        names = [f"place {number}" for number in range(len(stops))]
        tasks = [{"kind": "wait", "seconds": 2}] * ("tasks" in self.case.title)
        fields = {
            "goto": lambda: {"place": names[0]},
            "patrol": lambda: {"waypoints": [{"place": name, "tasks": tasks} for name in names]},
            "dock": dict,
            "cover": lambda: {"area": _square(stops[0], 2.0)},
        }
        return {"kind": self.case.kind} | fields[self.case.kind]()

    def _site(self, stops):
        site = {"places": {f"place {n}": MapPose(**at._asdict()) for n, at in enumerate(stops)}}
        if self.case.zone:
            middle = Pose2(*np.mean([self._start, stops[0]], axis=0).tolist())
            side_m = 0.8 if self.case.zone == "zones" else 1.5
            rings = [[MapPose(x=x, y=y) for x, y in _square(middle, side_m)]]
            slow = SlowZone(rings=rings, max_speed_mps=0.2)
            site[self.case.zone] = {
                "zone": Zone(rings=rings) if self.case.zone == "zones" else slow
            }
        if self._world.dock:
            site["docks"] = self._learned_docks()
        return Site(**site)

    def _learned_docks(self):
        self._world.put_on_dock()
        hint = MapPose(**(self._map_from_plan @ self._world.truth)._asdict())
        with tempfile.TemporaryDirectory() as home:
            given = self._world, self._settings, Home(Path(home)), self.folder / "map" / "map.yaml"
            stack = SimulatedStack(*given, initial_pose=hint)
            while not stack.poses.pose:
                stack.tick()
            stack.add_dock("dock")
            return stack.site.site.docks


def _square(middle, side_m):
    corners = side_m / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return (corners + middle[:2]).round(3).tolist()


def held_out(times_s):
    """For each variant, whether the interval of the others holds it."""
    others = (of_one_run(np.delete(times_s, index)) for index in range(len(times_s)))
    return [low <= time_s <= high for time_s, (low, high) in zip(times_s, others, strict=True)]


def measure(given, folder):
    held, widths, variants_held = [], [], []
    print(
        "| Mission | Map | Variants that succeed | Mean | Interval | Width | Live | Held | Load |"
    )
    for number in given.only:
        case = CASES[number - 1]
        mission = Mission(case, 1000 * given.seed + number, folder / f"{given.seed}-{number}")
        report = mission.rehearse()
        times_s = [each["time_s"] for each in report["variants"] if each["succeeded"]]
        if len(times_s) < 3:
            print(f"| {case.title} | {Path(case.plan).parent} | {len(times_s)} of 8 | | | | | No |")
            held.append(False)
            continue
        mean_s, (low, high) = report["time"]["mean_s"], report["time"]["one_run_interval_s"]
        live = "| |"
        if not given.no_live:
            live_s, load = mission.live(given.speed)
            held.append(bool(live_s and low <= live_s <= high))
            outcome = f"{live_s:.2f} s" if live_s else "Failed"
            live = f"{outcome} | {'Yes' if held[-1] else 'No'} | {load:.1f}"
        widths.append((high - low) / mean_s)
        variants_held += held_out(times_s)
        print(
            f"| {case.title} | {Path(case.plan).parent} | {len(times_s)} of 8 | {mean_s:.1f} s "
            f"| {low:.2f}–{high:.2f} s | {widths[-1]:.0%} | {live} |",
            flush=True,
        )
    print(
        f"\nHeld: {sum(held)} of {len(held)}. Median width: {np.median(widths):.0%} of the mean. "
        f"Variants within the others' interval: {sum(variants_held)} of {len(variants_held)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=4, help="From 1.")
    parser.add_argument("--only", type=int, nargs="+", default=range(1, len(CASES) + 1))
    parser.add_argument("--speed", type=float, default=1.0)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--no-live", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(given, given.keep or Path(folder))


if __name__ == "__main__":
    main()
