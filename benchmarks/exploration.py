"""Closed-loop explorations. Each argument prints one table of docs/results.md.

python -m benchmarks.exploration finish | compare | prior | decisions
python -m benchmarks.exploration profiles [ROBOT…]
python -m benchmarks.exploration picture OUT.png
"""

import argparse
import sys
import time
from itertools import product
from statistics import geometric_mean, mean

import numpy as np
from PIL import Image, ImageDraw

from benchmarks import DATA
from benchmarks.baselines import ExploreLite, NearestFrontier
from qualia_braid.fly_prior.prior import DEFAULT_PRIOR, BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED
from qualia_core.mapfiles import load_map
from qualia_core.settings import load_settings
from qualia_core.settings.profiles import robot_profiles
from qualia_core.settings.robot import Disturbances
from qualia_runners.exploration.next_best_view import NextBestViewSelector, utility
from qualia_sim.bench import Trial
from qualia_sim.buildings import generate
from qualia_sim.world import World

SMALL_PLANS = (
    "nav2_tb3_sandbox",
    "aws_bookstore",
    "aws_small_house",
    "nav2_depot",
    "mrpb_office02",
)
WAREHOUSE, GENERATED = "nav2_warehouse", "generated"
COMPARED = (*SMALL_PLANS[1:], GENERATED)
PROFILE_PLANS = ("aws_small_house", "aws_bookstore", "mrpb_office02")
SEEDS = (1, 2, 3)
USUAL_RISK = DEFAULT_PRIOR.risk()


def trial_of(name, seed, *, risk=USUAL_RISK, unkind=False, selector=None, robot=None):
    if name == GENERATED:
        plan = generate(seed)
    else:
        plan = load_map(next((DATA / "maps" / name).glob("*.yaml")))
    settings = load_settings(robot=robot)
    if unkind:
        settings = settings.model_copy(update={"sim": Disturbances.everything()})
    return Trial(World.from_settings(plan, seed, settings), settings, risk, selector)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def warm_up():
    trial_of(SMALL_PLANS[0], 0).run()


def finish():
    """Every run must complete, with 98% coverage and no collision, at 20 × real time."""
    runs = [(name, seed, "", {}) for name, seed in product(SMALL_PLANS, SEEDS[:2])]
    runs += [(WAREHOUSE, 1, "", {})] + [(GENERATED, seed, "", {}) for seed in range(1, 6)]
    runs += [
        ("aws_bookstore", 1, f", dial {scale}", {"risk": DEFAULT_PRIOR.risk(scale)})
        for scale in (0.25, 4)
    ]
    runs += [(name, 1, ", unkind", {"unkind": True}) for name in ("mrpb_office02", GENERATED)]
    warm_up()
    heading("Plan", "Seed", "Outcome", "Coverage", "Collisions", "Distance", "Time", "× real time")
    passed = True
    for name, seed, note, options in runs:
        started_s = time.process_time()
        result = trial_of(name, seed, **options).run()
        speed = result.time_s / (time.process_time() - started_s)
        row(
            *(name + note, seed, result.outcome, f"{result.coverage:.1%}", result.collisions),
            *(f"{result.distance_m:.0f} m", f"{result.time_s:.0f} s", f"{speed:.0f}"),
        )
        passed &= result.outcome == "completed" and not result.collisions
        passed &= result.coverage >= 0.98 and speed >= 20
    return passed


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


def compare():
    """Distance to 95% (and to the end), as geometric means over the seeds."""
    heading(
        "Plan", "Qualia", "explore_lite's rule", "Nearest frontier", "÷ explore_lite", "÷ nearest"
    )

    def report(name, metres):
        ours, *theirs = metres
        ratios = [f"{ours[0] / to_95:.2f} ({ours[1] / to_end:.2f})" for to_95, to_end in theirs]
        row(name, *(f"{to_95:.0f} ({to_end:.0f}) m" for to_95, to_end in metres), *ratios)

    by_plan = []
    for name in COMPARED:
        runs = [
            [distances_m(trial_of(name, seed, selector=rule())) for seed in SEEDS]
            for rule in (NextBestViewSelector, ExploreLite, NearestFrontier)
        ]
        by_plan.append(np.exp(np.log(runs).mean(axis=1)))
        report(name, by_plan[-1])
    overall = np.exp(np.log(by_plan).mean(axis=0))
    report("All", overall)
    ours, lite, nearest = overall[:, 0]
    return ours <= 0.85 * lite and ours <= nearest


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
    jobs = {job.__name__: job for job in (finish, profiles, compare, prior, decisions, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", help="robots for `profiles`, or a file for `picture`")
    arguments = parser.parse_args()
    sys.exit(0 if jobs[arguments.job](*arguments.names) else "a target was missed")
