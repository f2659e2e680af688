"""Closed-loop explorations. Each argument prints one table of docs/results.md.

python -m benchmarks.exploration finish | compare | pacing | gaps | noise [--jobs N]
python -m benchmarks.exploration prior | decisions
python -m benchmarks.exploration profiles [ROBOT…]
python -m benchmarks.exploration picture OUT.png
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import geometric_mean, mean

import numpy as np
from PIL import Image, ImageDraw

from benchmarks import DATA
from benchmarks.baselines import ExploreLite, NearestFrontier
from benchmarks.narrow_plans import narrow_plan
from benchmarks.planning import campus, office
from qualia_braid.fly_prior.prior import DEFAULT_PRIOR, BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED
from qualia_core.mapfiles import load_map
from qualia_core.settings import load_settings
from qualia_core.settings.profiles import robot_profiles
from qualia_core.settings.robot import Disturbances, Robot
from qualia_runners.exploration.next_best_view import NextBestViewSelector, utility
from qualia_sim.bench import Trial
from qualia_sim.body import Body
from qualia_sim.buildings import generate
from qualia_sim.world import World

SMALL_PLANS = (
    "nav2_tb3_sandbox",
    "aws_bookstore",
    "aws_small_house",
    "nav2_depot",
    "mrpb_office02",
)
WAREHOUSE, GENERATED, NARROW, OFFICES = "nav2_warehouse", "generated", "narrow", "six offices"
COMPARED = (*SMALL_PLANS[1:], GENERATED)
PROFILE_PLANS = ("aws_small_house", "aws_bookstore", "mrpb_office02")
SEEDS = (1, 2, 3)
USUAL_RISK = DEFAULT_PRIOR.risk()
NOISES = {
    "clean": Disturbances(),
    "3% speckle": Disturbances(speckle=0.03),
    "50% dropouts": Disturbances(dropouts=0.5),
}


def trial_of(name, seed, *, risk=USUAL_RISK, sim=None, selector=None, robot=None):
    if name == GENERATED:
        plan = generate(seed)
    elif name == NARROW:
        plan = narrow_plan(seed)[0]
    elif name == OFFICES:  # too large to be searched whole
        plan = campus(*np.multiply(office().cells.shape, (2, 3)))
    else:
        plan = load_map(next((DATA / "maps" / name).glob("*.yaml")))
    settings = load_settings(robot=robot)
    if sim:
        settings = settings.model_copy(update={"sim": sim})
    return Trial(World.from_settings(plan, seed, settings), settings, risk, selector)


def measured(runs, jobs, measure=Trial.run):
    """Each run is a plan, a seed and options for `trial_of`. Yields its result and CPU time."""
    if jobs == 1:
        warm_up()
        yield from (_measured(measure, run) for run in runs)
        return
    with ProcessPoolExecutor(jobs, initializer=warm_up) as pool:
        yield from pool.map(partial(_measured, measure), runs)


def _measured(measure, run):
    (name, seed, options), started_s = run, time.process_time()
    return measure(trial_of(name, seed, **options)), time.process_time() - started_s


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def warm_up():
    trial_of(SMALL_PLANS[0], 0).run()


def finish(jobs):
    """Every run must complete, with 98% coverage and no collision, at 20 × real time."""
    runs = [(name, seed, "", {}) for name, seed in product(SMALL_PLANS, SEEDS[:2])]
    runs += [(WAREHOUSE, seed, "", {}) for seed in SEEDS] + [(OFFICES, 1, "", {})]
    runs += [(GENERATED, seed, "", {}) for seed in range(1, 6)]
    runs += [
        ("aws_bookstore", 1, f", dial {scale}", {"risk": DEFAULT_PRIOR.risk(scale)})
        for scale in (0.25, 4)
    ]
    unkind = {"sim": Disturbances.everything()}
    runs += [(name, 1, ", unkind", unkind) for name in ("mrpb_office02", GENERATED)]
    results = measured([(name, seed, options) for name, seed, _, options in runs], jobs)
    heading("Plan", "Seed", "Outcome", "Coverage", "Collisions", "Distance", "Time", "× real time")
    passed = True
    for (name, seed, note, _), (result, cpu_s) in zip(runs, results, strict=True):
        speed = result.time_s / cpu_s
        row(
            *(name + note, seed, result.outcome, f"{result.coverage:.1%}", result.collisions),
            *(f"{result.distance_m:.0f} m", f"{result.time_s:.0f} s", f"{speed:.0f}"),
        )
        passed &= result.outcome == "completed" and not result.collisions
        passed &= result.coverage >= 0.98 and speed >= 20
    return passed


def completed(runs, labels, jobs, measure=Trial.run):
    """Prints a table. Returns the results, and whether all completed with no collision."""
    heading("Run", "Outcome", "Coverage", "Collisions", "Failed goals", "Distance", "Time")
    results = []
    for label, (result, _) in zip(labels, measured(runs, jobs, measure), strict=True):
        row(
            *(label, result.outcome, f"{result.coverage:.1%}", result.collisions),
            *(result.goals_set_aside, f"{result.distance_m:.0f} m", f"{result.time_s:.0f} s"),
        )
        results.append(result)
    return results, all(each.outcome == "completed" and not each.collisions for each in results)


def pacing(jobs):
    """`mrpb_room02` has a long passage that barely fits. Every run must take under 150 m."""
    seeds = 4127, 1, 2, 3, 4
    runs = [("mrpb_room02", seed, {}) for seed in seeds]
    results, passed = completed(runs, [f"seed {seed}" for seed in seeds], jobs)
    return passed and all(result.distance_m < 150 for result in results)


def with_wide_coverage(trial):
    """Coverage counts only the floor that a robot 16 cm wider could stand on."""
    result, world = trial.run(), trial.world
    wide = Body(Robot(radius_m=world.body.reach_m + 0.08)).reachable(world.walls, world.start)
    points = world.start.inverse().apply(world.walls.plan.centres(*np.nonzero(wide)))
    return replace(result, coverage=float(np.mean(trial.grid.at(points) == FREE)))


def gaps(jobs):
    """Twenty plans whose gaps are 0 to 20 cm wider than the robot. Every run must complete."""
    seeds = range(1, 21)
    runs = [(NARROW, seed, {}) for seed in seeds]
    results, passed = completed(runs, [f"seed {seed}" for seed in seeds], jobs, with_wide_coverage)
    return passed and all(result.coverage >= 0.98 for result in results)


def noise(jobs):
    """Every run must complete, and a noisy lidar may take 1.3 × as long as a clean one."""
    cases = [(name, None) for name in SMALL_PLANS[:3]]
    cases += [(SMALL_PLANS[0], robot) for robot in ("jackal", "turtlebot3_burger")]
    runs, labels = [], []
    for (name, robot), (lidar, sim) in product(cases, NOISES.items()):
        runs.append((name, 1, {"robot": robot, "sim": sim}))
        labels.append(", ".join(filter(None, (name, robot, lidar))))
    results, passed = completed(runs, labels, jobs)
    times_s = np.reshape([result.time_s for result in results], (len(cases), -1))
    ratios = np.exp(np.log(times_s / times_s[:, :1]).mean(axis=0))
    print("\nTime:", ", ".join(f"{k} {r:.2f} ×" for k, r in zip(NOISES, ratios, strict=True)))
    return passed and ratios.max() <= 1.3


def profiles(*robots):
    """Every profile, or those named, must complete each plan with 98% coverage and no collision."""
    heading("Profile", "Plan", "Outcome", "Coverage", "Collisions", "Least gap", "Distance", "Time")
    passed = True
    for robot, name in product(robots or robot_profiles(), PROFILE_PLANS):
        result = trial_of(name, 1, robot=robot).run()
        row(
            *(robot, name, result.outcome, f"{result.coverage:.1%}", result.collisions),
            f"{result.least_clearance_m:.2f} m",
            *(f"{result.distance_m:.0f} m", f"{result.time_s:.0f} s"),
        )
        passed &= result.outcome == "completed" and not result.collisions
        passed &= result.coverage >= 0.98
    return passed


def distances_m(trial):
    """Driven to 95% coverage, and to the end. A run that never gets to 95% is an error."""
    grid, to_95_m = None, None
    while not trial.outcome:
        trial.tick()
        if to_95_m is None and trial.grid is not grid:
            grid = trial.grid
            if trial.visible_area.coverage(grid) >= 0.95:
                to_95_m = trial.world.distance_m
    if to_95_m is None:
        raise RuntimeError(f"ended short of 95%: {trial.outcome}")
    return to_95_m, trial.world.distance_m


def compare(jobs):
    """Distance to 95% (and to the end), as geometric means over the seeds."""
    heading(
        "Plan", "Qualia", "explore_lite's rule", "Nearest frontier", "÷ explore_lite", "÷ nearest"
    )

    def report(name, metres):
        ours, *theirs = metres
        ratios = [f"{ours[0] / to_95:.2f} ({ours[1] / to_end:.2f})" for to_95, to_end in theirs]
        row(name, *(f"{to_95:.0f} ({to_end:.0f}) m" for to_95, to_end in metres), *ratios)

    rules, by_plan = (NextBestViewSelector, ExploreLite, NearestFrontier), []
    cases = product(COMPARED, rules, SEEDS)
    runs = [(name, seed, {"selector": rule()}) for name, rule, seed in cases]
    results = measured(runs, jobs, distances_m)
    for name in COMPARED:
        metres = [[next(results)[0] for _ in SEEDS] for _ in rules]
        by_plan.append(np.exp(np.log(metres).mean(axis=1)))
        report(name, by_plan[-1])
    overall = np.exp(np.log(by_plan).mean(axis=0))
    report("All", overall)
    ours, lite, nearest = overall[:, 0]
    return ours <= 0.8 * lite and ours <= nearest


def prior():
    heading("Prior", "`uncertainty_weight`", "Distance", "Mean clearance", "Least", "Collisions")
    risks = {"off": BeliefRisk()} | {f"dial {s}": DEFAULT_PRIOR.risk(s) for s in (0.25, 1, 4)}
    for label, risk in risks.items():
        runs = product(("aws_bookstore", "aws_small_house", GENERATED), SEEDS[:2])
        results = [trial_of(name, seed, risk=risk).run() for name, seed in runs]
        row(
            label,
            f"{risk.uncertainty_weight:.2f}",
            f"{geometric_mean(result.distance_m for result in results):.0f} m",
            f"{mean(result.mean_clearance_m for result in results):.2f} m",
            f"{min(result.least_clearance_m for result in results):.2f} m",
            sum(result.collisions for result in results),
        )
    return True


def decisions():
    """The CPU time of each explorer step, with and without a decision, on the warehouse."""
    selections, deciding_ms, steering_ms = [], [], []

    class Watched(NextBestViewSelector):
        def select(self, tree, history):
            goal = super().select(tree, history)
            selections.append(self.scores)
            return goal

    warm_up()
    trial = trial_of(WAREHOUSE, 1, selector=Watched())
    step = trial.executor.step

    def timed(*arguments):
        before, started_s = len(selections), time.process_time()
        result = step(*arguments)
        spent_ms = 1000 * (time.process_time() - started_s)
        (deciding_ms if len(selections) > before else steering_ms).append(spent_ms)
        return result

    trial.executor.step = timed
    trial.run()
    heading("Step", "Count", "Median", "p95", "Worst")
    for label, times_ms in (("with a goal decision", deciding_ms), ("without", steering_ms)):
        row(label, len(times_ms), *(f"{t:.1f} ms" for t in np.percentile(times_ms, [50, 95, 100])))
    scores = np.hstack(selections)
    correlation = np.corrcoef(utility(scores), scores.mean(axis=0))[0, 1]
    print(f"\nUtility against plain mean, {scores.shape[1]} viewpoints: r = {correlation:.2f}")
    return np.percentile(deciding_ms, 95) <= 100


def picture(path):
    """The map and the true path of one run, turned to the plan's axes."""
    trial = trial_of(GENERATED, 1)
    trial.run()
    plan, scale = trial.world.walls.plan, 2
    rows, columns = np.indices(np.multiply(plan.cells.shape, scale)).reshape(2, -1)
    points = plan.centres((rows + 0.5) / scale - 0.5, (columns + 0.5) / scale - 0.5)
    cells = trial.grid.at(trial.world.start.inverse().apply(points))
    grey = np.select([cells == FREE, cells == OCCUPIED], [255, 0], 205).astype(np.uint8)
    image = Image.fromarray(grey.reshape(len(plan.cells) * scale, -1)).convert("RGB")
    path_px = (np.array([pose[:2] for _, pose in trial.truth]) - plan.origin) / plan.resolution_m
    ImageDraw.Draw(image).line((path_px * scale).ravel().tolist(), (0, 110, 220), 2)
    image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).quantize(4).save(path, optimize=True)
    return True


if __name__ == "__main__":
    parallel = finish, compare, pacing, gaps, noise
    tables = {each.__name__: each for each in (*parallel, profiles, prior, decisions, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("names", nargs="*", help="robots for `profiles`, or a file for `picture`")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes")
    arguments = parser.parse_args()
    table = tables[arguments.table]
    passed = table(arguments.jobs) if table in parallel else table(*arguments.names)
    sys.exit(0 if passed else "a target was missed")
