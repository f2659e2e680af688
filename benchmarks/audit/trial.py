"""One recorded patrol, with a hidden fault or none. Robot, building and day all follow the seed."""

import numpy as np
from scipy import ndimage

from benchmarks.audit.plugins import Controller, Planner
from benchmarks.audit.recorded_stack import RecordedStack
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.mapfiles import save_map
from qualia_core.missions import MissionRequest
from qualia_core.settings.load import load_settings
from qualia_core.state.home import Home
from qualia_core.state.site import MapPose
from qualia_sim.faults import FaultyWorld
from qualia_sim.raycast import largest_region, random_pose

LEG_S = (5, 9)  # in a straight line, at top speed
PAUSED_S = 5  # after which the stack is shut down
CLUTTER_PER_M2 = 0.08  # of the floor that has room for it
PLUG_INS = {
    "navigation.planner": f"{Planner.__module__}.Planner",
    "navigation.controller": f"{Controller.__module__}.Controller",
}
DAYS = (
    {},
    {"people": True},
    {"people": True, "latency": True, "dead_band": True},
    {"skid": True, "response_lag_s": 0.15},
    {"dark_surfaces": 0.1, "dropouts": 0.05, "speckle": 0.002},
    {"people": True, "blind_rear": True, "lag_s": 0.1, "turn_fraction": 0.85},
)
"""What is not a fault."""


class Trial:
    """The map is the floor plan. It lacks some clutter, which stands clear of the walls."""

    def __init__(self, folder, plan, seed, robot=None, day=None, *, world=FaultyWorld, **options):
        """Trials in one folder share a home. The options go to the `RecordedStack`."""
        self.plan, self.random = plan, np.random.default_rng([seed, 19])
        self.day = day = DAYS[self.random.integers(len(DAYS))] if day is None else day
        flags = PLUG_INS | {f"sim.{name}": value for name, value in day.items()}
        self.settings = load_settings(flags=flags, robot=robot)
        self.world = world = world.from_settings(plan, seed, self.settings)
        room_m = world.walls.wall_distance_m() - world.body.reach_m
        regions, _ = ndimage.label(room_m > 0.1)
        self._floor = regions == regions[plan.index(np.array([world.start[:2]]))]
        self._open_floor = self._floor & (room_m > 0.25) & (plan.cells == FREE)
        self.home, self.fault_ns = Home(folder / "home"), None
        self.home.path.mkdir(parents=True, exist_ok=True)
        save_map(map_folder := folder / f"map-{seed}", plan)
        self.route = self._draw_route()
        self._clutter(largest_region(room_m > 0) & (room_m > world.body.reach_m + 0.55))
        start = MapPose(**world.start._asdict())
        self.stack = RecordedStack(
            world, self.settings, self.home, map_folder / "map.yaml", initial_pose=start, **options
        )
        self.mission_id = ""

    @property
    def mission(self):
        return self.stack.queue.find(self.mission_id)

    def submit(self, order):
        self.mission_id = self.stack.submit(order)

    def places(self, count):
        return [random_pose(self.plan, self._open_floor, self.random) for _ in range(count)]

    def solid_place(self):
        far = ndimage.distance_transform_edt(~self._floor) * self.plan.resolution_m > 1
        return random_pose(self.plan, far, self.random)[:2] if far.any() else (500.0, 500.0)

    def is_floor(self, pose):
        return self.plan.at(np.array([pose[:2]])) == FREE

    def sees(self, pose):
        here = self.world.truth
        bearing = np.arctan2(pose.y - here.y, pose.x - here.x)
        return self.world.walls.cast(*here[:2], np.array([bearing]), 99.0) > here.distance_m(pose)

    def run(self, fault=None, limit_s=60.0):
        """Afterwards, `fault_ns` is the log time at which the fault first acted, if it did."""
        stack, world = self.stack, self.world
        while world.now_ns < 4 * NS_PER_S:
            stack.tick()
        route = [{"x": x, "y": y} for x, y, _ in self.route]
        self.submit(
            MissionRequest(kind="patrol", waypoints=route, on_blocked="fail", timeout_s=limit_s)
        )
        due_ns, steps = world.now_ns + self.random.uniform(2, 6) * NS_PER_S, None
        active_ns = world.now_ns
        try:
            while world.now_ns - active_ns < (PAUSED_S if self.mission.is_open else 1) * NS_PER_S:
                is_under_way = world.base.wheels.linear_mps > 0.1 and world.now_ns > due_ns
                if fault and not steps and is_under_way:
                    steps = fault(self)
                if steps and next(steps, False) and not self.fault_ns:
                    self.fault_ns, active_ns = stack.tape.now_ns, world.now_ns
                stack.tick()
                if self.mission.status in ("running", "queued"):
                    active_ns = world.now_ns
            return self.mission
        finally:
            Planner.fault = Controller.fault = None
            stack.close()

    def _draw_route(self):
        """Two legs, each of which the robot can drive in not much more than a straight line."""
        shortest_m, longest_m = np.multiply(LEG_S, min(self.settings.robot.max_speed_mps, 0.6))
        route, cell_m = [self.world.start], self.plan.resolution_m
        for _ in range(2):
            near = np.zeros_like(self._floor)
            near[self.plan.index(np.array([route[-1][:2]]))] = True
            inner = self._spread(near, shortest_m / cell_m)
            ring = (
                self._spread(inner, (longest_m - shortest_m) / cell_m) & ~inner & self._open_floor
            )
            route.append(
                random_pose(self.plan, ring if ring.any() else self._open_floor, self.random)
            )
        return route[1:]

    def _spread(self, cells, steps):
        return ndimage.binary_dilation(cells, np.ones((3, 3)), round(steps), mask=self._floor)

    def _clutter(self, roomy):
        count = round(roomy.sum() * self.plan.resolution_m**2 * CLUTTER_PER_M2)
        for _ in range(count):
            spot = random_pose(self.plan, roomy, self.random)
            if min(spot.distance_m(each) for each in (self.world.start, *self.route)) > 1.2:
                self.world.scene.add_post(spot.x, spot.y, self.random.uniform(0.05, 0.4))
