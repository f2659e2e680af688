"""The stack that the fault run strikes, with a date that can be stepped, and its missions."""

import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

from benchmarks.launched import Launched
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import save_map
from qualia_core.settings import Settings
from qualia_sim.buildings import generate
from qualia_sim.raycast import largest_region, random_pose
from qualia_sim.world import World

SETTINGS = {
    "sim": {"holds_command": True},
    "evidence": {"segment_s": 5, "min_free_mb": 5},
    "learning": {"automatic": False},
}
AT_WORK = SETTINGS | {
    "sim": {"holds_command": True, "camera": True},
    "sim_dock": {"shape": "v"},
    "sim_battery": {"capacity_wh": 3.0, "start_charge": 0.4, "charge_w": 600.0},
}
TASKS = [{"kind": "wait", "seconds": 1}, {"kind": "picture"}]


class MappingRig(Launched):
    """The robot explores a new building."""

    orders = ({"kind": "explore", "timeout_s": 40}, {"kind": "return_home"})

    def __init__(self, folder, seed, flags=(), settings=SETTINGS):
        super().__init__(folder, ["--seed", seed, *flags], settings, home="disk/home")
        shim, source = folder / "stepped_clock.so", Path(__file__).with_name("stepped_clock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", shim, source, "-ldl"], check=True)
        (folder / "clock").write_bytes(bytes(8))
        self.environment |= {"LD_PRELOAD": str(shim), "STEPPED_CLOCK": str(folder / "clock")}

    def set_clock(self, offset_s):
        with (self.folder / "clock").open("r+b") as file:
            file.write(struct.pack("q", offset_s))


class WorkingRig(MappingRig):
    """The robot patrols, sweeps and charges in a saved map. Each run starts on the dock."""

    def __init__(self, folder, seed):
        save_map(folder / "plan", plan := generate(seed))
        world, random = (
            World.from_settings(plan, seed, Settings(**AT_WORK)),
            np.random.default_rng(seed),
        )
        start = ",".join(map(str, world.start))
        flags = "--map", folder / "plan", f"--initial-pose={start}"
        super().__init__(folder, seed, flags, AT_WORK)
        floor = largest_region(world.walls.wall_distance_m() > 0.5)
        places = (random_pose(plan, floor, random) for _ in range(1000))
        near = [each for each in places if 1.5 < each.distance_m(world.start) < 3.5][:2]
        ahead = (world.start @ Pose2(-0.6)).apply(np.array([(0, 1), (0, -1), (-1, -1), (-1, 1)]))
        self.orders = (
            {"kind": "patrol", "waypoints": [each._asdict() | {"tasks": TASKS} for each in near]},
            {"kind": "cover", "area": ahead.tolist()},
            {"kind": "dock"},
        )

    def __enter__(self):
        def add_dock():
            with suppress(httpx.HTTPStatusError):  # it may not be localized yet
                return self.post("/site/docks/dock", {}, "PUT") is not None

        super().__enter__()
        try:
            self.until(add_dock, "the dock to be learned")
        except BaseException as error:
            self.__exit__(error)
            raise
        return self
