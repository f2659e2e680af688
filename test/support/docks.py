"""A simulated robot on a dock, by the east wall of a room."""

from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings
from qualia_sim.dock import DEPTH_M, PLATE_M
from qualia_sim.docking_rig import DockingRig
from support.floor_plans import floor

ROOM_M = 3.0


def rig_on(shape="v", robot=None, *, backwards=False, battery=True, seed=0, y_m=1.5, **flags):
    """A flag such as `sim__skid` is the setting `sim.skid`."""
    flags = {name.replace("__", "."): value for name, value in flags.items()}
    flags |= {"sim_dock.shape": shape, "sim_dock.backwards": backwards}
    flags |= {"sim_dock.pose": [1.5, 1.5, 0.0], "sim_battery.capacity_wh": 40.0 * battery}
    probe = DockingRig(floor(ROOM_M, ROOM_M), seed, load_settings(flags=flags, robot=robot)).dock
    face = Pose2(ROOM_M - (PLATE_M if shape == "flat" else DEPTH_M), y_m)
    flags["sim_dock.pose"] = list(face @ probe.pose.between(probe.docked))
    return DockingRig(floor(ROOM_M, ROOM_M), seed, load_settings(flags=flags, robot=robot))


def learned(*arguments, **options):
    rig = rig_on(*arguments, **options)
    rig.learn()
    return rig


def in_front(rig, distance_m=0.6, aside_m=0.0):
    sign = -1 if rig.dock.model.backwards else 1
    rig.carry_to(rig.dock.docked @ Pose2(-sign * distance_m, aside_m))
    return rig


def add_leg(rig, ahead_m, aside_m, diameter_m=0.12):
    """Its middle is given from the dock's face, so negative is in front of it."""
    x, y, _ = rig.dock.pose @ Pose2(ahead_m, aside_m)
    rig.world.scene.add_post(x, y, diameter_m)
