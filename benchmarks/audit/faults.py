"""The hidden faults, by stage. Each draws its own severity.

A fault is a generator, stepped once a tick. It yields True from the tick in which it first acts,
and ends when it is over. Half of those that can end do so, after 4 to 9 s.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks.audit.plugins import Controller, Planner
from qualia_core.geometry.grid import FREE, OCCUPIED
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity
from qualia_core.missions import MissionRequest
from qualia_core.sensors.readings import Odometry, RawScan
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.path import Path
from qualia_sim.stack import TICK_S

FAULTS = defaultdict(list)


def fault(stage):
    return lambda function: FAULTS[stage].append(function) or function


def seconds(duration_s):
    for _ in range(round(duration_s / TICK_S)):
        yield True


def a_while(t):
    yield from seconds(t.random.uniform(4, 9) if t.random.random() < 0.5 else 3600)


def swapped(t, owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    yield from a_while(t)
    setattr(owner, name, before)


def altered(t, kind, alter):
    yield from swapped(
        t, t.stack, "alter_reading", lambda r: alter(r) if isinstance(r, kind) else r
    )


def either_way(t, low, high):
    return t.random.uniform(low, high) * t.random.choice((-1, 1))


@fault("sensors")
def lidar_silent(t):
    yield from altered(t, RawScan, lambda _: None)


@fault("sensors")
def odometry_silent(t):
    yield from altered(t, Odometry, lambda _: None)


@fault("sensors")
def lidar_late(t):
    t.world.scan_link.set_lag(t.world.now_ns, t.random.uniform(0.6, 2))
    yield from a_while(t)
    t.world.scan_link.set_lag(t.world.now_ns)


@fault("sensors")
def lag_grows(t):
    t.world.set_lag(0, t.random.uniform(0.1, 0.4))
    yield True


@fault("sensors")
def lidar_covered(t):
    half_deg = t.random.choice((100, 140, 180))
    t.world.lidar.cover(-half_deg, half_deg)
    yield from a_while(t)
    t.world.lidar.uncover()


@fault("sensors")
def lidar_frozen(t):
    first = {}
    yield from altered(t, RawScan, lambda s: replace(s, ranges=first.setdefault(0, s.ranges)))


@fault("sensors")
def lidar_loose(t):
    most = t.random.uniform(0.08, 0.2)
    yield from altered(
        t, RawScan, lambda s: replace(s, angle_min=s.angle_min + t.random.uniform(-most, most))
    )


@fault("sensors")
def lidar_dazzled(t):
    share = t.random.uniform(0.25, 0.6)

    def dazzle(scan):
        false_m = t.random.uniform(0.3, 3, len(scan.ranges)).astype(np.float32)
        is_false = t.random.random(len(false_m)) < share
        return replace(scan, ranges=np.where(is_false, false_m, scan.ranges))

    yield from altered(t, RawScan, dazzle)


@fault("sensors")
def encoders_miscount(t):
    scale, poses = t.random.choice((0.0, 0.35, 2.0)), [t.world.base.odom_from_base] * 2

    def miscount(odometry):
        step = Pose2(*(scale * part for part in poses[0].between(odometry.pose)))
        poses[:] = odometry.pose, poses[1] @ step
        return replace(odometry, pose=poses[1], velocity=odometry.velocity.scaled(scale))

    t.stack.alter_reading = lambda r: miscount(r) if isinstance(r, Odometry) else r
    yield True


@fault("sensors")
def odometry_resets(t):
    while math.hypot(*t.world.base.odom_from_base[:2]) < 1:
        yield False
    zero = t.world.base.odom_from_base
    t.stack.alter_reading = lambda r: (
        replace(r, pose=zero.between(r.pose)) if isinstance(r, Odometry) else r
    )
    yield True


@fault("localization")
def kidnapped(t):
    t.world.inject("kidnapped")
    yield True


@fault("localization")
def lifted_aside(t):
    while True:
        shift = Pose2(either_way(t, 0.4, 1.2), either_way(t, 0.4, 1.2), either_way(t, 0.3, 3))
        if t.world.clearance_m(t.world.truth @ shift) > 0.15 and t.is_floor(t.world.truth @ shift):
            t.world.truth @= shift
            break
        yield False
    yield True


def misplaced(t, error_at):
    began_ns, at = t.world.now_ns, t.world.truth

    def misplace(estimate):
        wrong = at @ error_at((t.world.now_ns - began_ns) / NS_PER_S) @ at.inverse()
        moved = {
            name: wrong @ getattr(estimate, name) for name in ("map_from_base", "map_from_odom")
        }
        return replace(estimate, **moved)

    t.stack.alter_estimate = misplace
    yield True


@fault("localization")
def pose_jumps(t):
    error = Pose2(either_way(t, 0.2, 1), either_way(t, 0.3, 1), either_way(t, 0, 0.5))
    yield from misplaced(t, lambda _: error)


@fault("localization")
def pose_drifts(t):
    rate = either_way(t, 0.03, 0.1), either_way(t, 0.05, 0.12), either_way(t, 0.02, 0.06)
    yield from misplaced(t, lambda age_s: Pose2(*(min(age_s, 8) * part for part in rate)))


def misplanned(t, plan):
    """For the last leg. `plan` returns None where it would do no harm."""
    acted = []

    def faulty(sound, costmap, start, goal):
        is_last = goal.errors(t.route[-1])[0] < 0.1
        if not is_last or (wrong := plan(sound, costmap, start, goal)) is None:
            return sound(costmap, start, goal)
        acted.append(wrong)
        return wrong

    def is_taken_up(wrong):
        path = t.stack.runner.path
        if isinstance(wrong, Failure):
            return not path or not t.mission.is_open
        return path and abs(path.length_m - wrong.length_m) < 0.2 * wrong.length_m

    Planner.fault = faulty
    while not (acted and is_taken_up(acted[-1])):
        yield False
    yield True


def line(start, end):
    count = max(round(math.dist(start, end) / 0.1), 2)
    return np.linspace(start, end, count)


@fault("planning")
def finds_no_path(t):
    yield from misplanned(t, lambda *_: Failure.NO_PATH)


@fault("planning")
def cuts_through_walls(t):
    def straight(_sound, _costmap, start, goal):
        points = line(start[:2], (goal.x, goal.y))
        return Path.through(points) if (t.plan.at(points) == OCCUPIED).any() else None

    yield from misplanned(t, straight)


@fault("planning")
def stops_short(t):
    share = t.random.uniform(0.2, 0.6)

    def short(sound, costmap, start, goal):
        path = sound(costmap, start, goal)
        if isinstance(path, Failure) or path.length_m < 1.5:
            return Failure.NO_PATH
        return Path.through(path.points[: max(round(share * len(path.points)), 2)])

    yield from misplanned(t, short)


@fault("planning")
def goes_far_round(t):
    vias = [MapPose(x=x, y=y) for x, y, _ in t.places(20)]

    def round_about(sound, costmap, start, goal):
        direct_m = math.dist(start[:2], (goal.x, goal.y))
        for via in vias:
            by_m = via.errors(start)[0] + math.dist((via.x, via.y), (goal.x, goal.y))
            if (
                direct_m + 6 < by_m < direct_m + 14
                and costmap.grid.at(np.array([[via.x, via.y]])) == FREE
            ):
                legs = sound(costmap, start, via), sound(costmap, Pose2(via.x, via.y), goal)
                if all(isinstance(leg, Path) for leg in legs):
                    return Path.through(np.vstack((legs[0].points, legs[1].points[1:])))
        return None

    yield from misplanned(t, round_about)


def miscontrolled(t, alter):
    yield from swapped(t, Controller, "fault", alter)


@fault("control")
def veers(t):
    bias = either_way(t, 0.6, 1.0) * t.settings.robot.max_turn_radps
    yield from miscontrolled(t, lambda c: Velocity(c.linear_mps, c.angular_radps / 3 + bias))


@fault("control")
def weaves(t):
    rate, top = t.random.uniform(2, 4) / NS_PER_S, t.settings.robot.max_turn_radps
    yield from miscontrolled(
        t,
        lambda c: Velocity(
            c.linear_mps, c.angular_radps / 3 + top * math.sin(rate * t.world.now_ns)
        ),
    )


@fault("control")
def crawls(t):
    share = t.random.uniform(0, 0.15)
    yield from miscontrolled(t, lambda c: c.scaled(share))


@fault("control")
def spins(t):
    turn = Velocity(0, either_way(t, 0.4, 0.9))
    yield from miscontrolled(t, lambda _: turn)


@fault("base")
def stuck(t):
    yield from swapped(t, t.world, "fault", "stuck")


@fault("base")
def slipping(t):
    yield from swapped(t, t.world, "fault", "slipping")


@fault("base")
def one_wheel_slips(t):
    arm_m = t.random.choice((-0.8, 0.8)) * t.world.body.half_width_m
    grip, move = t.random.uniform(0, 0.4), t.world._move

    def slip(pose):
        ahead_m, _, turn = t.world.truth.between(pose)
        lost_m = (1 - grip) * (ahead_m + turn * arm_m) / 2
        move(t.world.truth @ Pose2(ahead_m - lost_m, 0, turn - lost_m / arm_m))

    yield from swapped(t, t.world, "_move", slip)


def misdriven(t, alter):
    command = t.world.command
    yield from swapped(t, t.world, "command", lambda velocity: command(alter(velocity)))


@fault("base")
def stalled(t):
    yield from misdriven(t, lambda _: REST)


@fault("base")
def weak_motors(t):
    share = t.random.uniform(0.25, 0.5)
    yield from misdriven(t, lambda velocity: velocity.scaled(share))


@fault("base")
def dead_motor(t):
    arm_m = t.random.choice((-0.8, 0.8)) * t.world.body.half_width_m

    def one_wheel(velocity):
        wheel_mps = velocity.linear_mps + velocity.angular_radps * arm_m
        return Velocity(wheel_mps / 2, wheel_mps / 2 / arm_m)

    yield from misdriven(t, one_wheel)


DRIVING_NODES = ("pose", "explore", "drive", "mission_broker", "belief")


@fault("compute")
def node_dies(t):
    t.stack.hold_up(t.random.choice(DRIVING_NODES), t.random.uniform(2, 8), restarts=True)
    yield True


@fault("compute")
def node_hangs(t):
    t.stack.hold_up(t.random.choice(DRIVING_NODES), t.random.uniform(4, 12))
    yield True


@fault("compute")
def pose_falls_behind(t):
    growth = t.random.uniform(0.25, 0.7)
    for _ in seconds(10):
        t.stack.pose_delay_ns += growth * TICK_S * NS_PER_S
        yield True


@fault("compute")
def disk_fills(t):
    t.stack.hold_up("disk", duration_s := t.random.uniform(4, 9))
    yield from seconds(duration_s)
    t.stack.problems["recorder"] = "messages dropped"


@fault("operator")
def stopped(t):
    t.stack.stop("the operator")
    yield True


@fault("operator")
def disarmed(t):
    t.stack.disarm()
    yield True


@fault("operator")
def taken_over(t):
    command = Velocity(0.1, either_way(t, 0.2, 0.8))
    t.stack.broker.control(t.mission.id, "take_over")
    for _ in seconds(3):
        t.stack.loop.guard.teleop(command, t.world.now_ns)
        yield True


@fault("operator")
def cancelled(t):
    t.stack.broker.control(t.mission.id, t.random.choice(("cancel", "pause")))
    yield True


@fault("operator")
def impossible_goal(t):
    """The next mission's goal is deep inside something, or outside the building."""
    while t.mission.is_open:
        yield False
    x, y = t.solid_place()
    t.submit(MissionRequest(kind="goto", x=x, y=y, timeout_s=30.0))
    yield True


def on_the_path(t, ahead_m):
    """The pose that far along the robot's path, if that is in view and short of its end."""
    path, here = t.stack.runner.path, t.world.truth
    if not path:
        return None
    along_m = path.along_m[np.hypot(*(path.points - here[:2]).T).argmin()] + ahead_m
    if along_m > path.length_m - 0.6:
        return None
    index = np.searchsorted(path.along_m, along_m)
    there = Pose2(*path.points[index], path.yaws[index])
    return there if t.sees(there) else None


def standing(t, discs):
    posts = t.world.scene.posts
    before = list(posts)
    posts += discs
    yield from seconds(t.random.uniform(8, 12) if t.random.random() < 0.5 else 3600)
    posts[:] = before


def shuts_the_way(t, door, beyond):
    """Whether no way round it stays within 3 m."""
    cells = t.plan.cells.copy()
    cells[t.plan.index(door)] = OCCUPIED
    room_m = ndimage.distance_transform_edt(cells != OCCUPIED) * t.plan.resolution_m
    centres = t.plan.centres(*np.indices(cells.shape).reshape(2, -1))
    is_near = (np.hypot(*(centres - door.mean(axis=0)).T) < 3).reshape(cells.shape)
    parts, _ = ndimage.label(is_near & (room_m > t.world.body.half_width_m))
    here, there = parts[t.plan.index(np.array([t.world.truth[:2], beyond[:2]]))]
    return here and there and here != there


@fault("world")
def door_shuts(t):
    """From wall to wall, at the first place on the path where that shuts the way."""
    ahead_m, body = t.world.body.reach_m + t.random.uniform(0.8, 1.3), t.world.body
    while True:
        if at := on_the_path(t, ahead_m):
            sides = at.yaw + np.array([math.pi / 2, -math.pi / 2])
            left_m, right_m = t.world.walls.cast(at.x, at.y, sides, 5.0)
            if left_m + right_m < 4:
                door = at.apply(np.array([(0, y) for y in np.arange(-right_m, left_m, 0.04)]))
                gap_m = np.hypot(*(door - t.world.truth[:2]).T).min() - body.reach_m
                if gap_m > 0.5 and shuts_the_way(t, door, at @ Pose2(body.reach_m + 0.1)):
                    break
        yield from [False] * 10
    yield from standing(t, [(x, y, 0.03) for x, y in door])


@fault("world")
def crowd_gathers(t):
    """A ring of legs that shuffle."""
    here, radius_m = t.world.truth, t.world.body.reach_m + t.random.uniform(0.55, 0.8)
    angles = np.arange(0, math.tau, 0.22 / radius_m)
    legs = here.apply(radius_m * np.column_stack((np.cos(angles), np.sin(angles))))
    posts, count = t.world.scene.posts, len(t.world.scene.posts)
    for _ in standing(t, []):
        posts[count:] = [(x, y, 0.06) for x, y in legs + t.random.normal(0, 0.008, legs.shape)]
        yield True


@fault("world")
def goal_taken(t):
    radius_m = t.random.uniform(0.3, 0.45)
    while True:
        path = t.stack.runner.path
        if path and t.mission.leg == len(t.route) - 1:
            goal = Pose2(*path.points[-1])
            gap_m = goal.distance_m(t.world.truth) - radius_m - t.world.body.reach_m
            if 0.4 < gap_m < 0.9 and t.sees(goal):
                break
        yield False
    yield from standing(t, [(goal.x, goal.y, radius_m)])
