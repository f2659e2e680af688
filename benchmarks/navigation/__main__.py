"""Navigation benchmarks, through SLAM and the guard. Each prints a line a trial, and a summary."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.navigation import barn, crowds, tight
from benchmarks.navigation.picture import draw
from qualia_core.errors import QualiaError


def numbers(text, count):
    """Such as `0,7,20-29`, or `0-299:6` for every sixth."""
    chosen = []
    for part in text.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        chosen += range(int(first), int(last or first) + 1, int(step or 1))
    if not chosen or max(chosen) >= count:
        raise argparse.ArgumentTypeError(f"choose from 0 to {count - 1}")
    return chosen


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.navigation", description=__doc__)
    commands = parser.add_subparsers(dest="benchmark", required=True)

    def command(name, module, flag, count):
        each = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        each.set_defaults(summary=module.summary)
        choice = {"type": partial(numbers, count=count), "default": range(count)}
        each.add_argument(flag, dest="numbers", metavar="LIST", help=numbers.__doc__, **choice)
        each.add_argument("--jobs", type=int, default=1, metavar="N", help="processes")
        each.add_argument("--config", type=Path, metavar="FILE", help="settings for the stack")
        each.add_argument("--pictures", type=Path, metavar="DIR", help="save a PNG of each trial")
        return each

    command("barn", barn, "--worlds", barn.WORLDS).add_argument("--sluggish", action="store_true")
    command("tight", tight, "--cases", tight.CASES)
    each = command("crowds", crowds, "--trials", crowds.CROSSINGS)
    each.add_argument("--scene", choices=crowds.ROUTES, help="default: both")
    each.add_argument("--legs", action="store_true", help="the lidar sees legs, and not discs")
    each.add_argument("--speed", type=float, default=crowds.SPEED_MPS, help="in m/s")
    each.add_argument("--later", type=float, default=0.0, metavar="S", help="delay every start")
    each.add_argument("--blind", action="store_true", help="drive straight, with no sensor")
    return parser.parse_args()


def series(given):
    """For each summary, what makes a trial from its number."""
    if given.benchmark == "barn":
        return {"barn": partial(barn.BarnTrial, sluggish=given.sluggish)}
    if given.benchmark == "tight":
        return {"tight": tight.TightTrial}
    kind = crowds.BlindTrial if given.blind else crowds.CrowdTrial
    scenes = [given.scene] if given.scene else crowds.ROUTES
    options = {"legs": given.legs, "speed_mps": given.speed, "later_s": given.later}
    return {each: partial(kind, each, **options) for each in scenes}


def run(make_trial, config, pictures, number):
    trial = make_trial(number, config=config)
    score = trial.run()
    if pictures:
        draw(trial, str(score)).save(pictures / f"{score.name}.png")
    return score, trial.steps_ms


def main():
    given = parse()
    if given.pictures:
        given.pictures.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        apply = stack.enter_context(ProcessPoolExecutor(given.jobs)).map if given.jobs > 1 else map
        for name, make_trial in series(given).items():
            job, scores, steps_ms = partial(run, make_trial, given.config, given.pictures), [], []
            for score, trial_ms in apply(job, given.numbers):
                print(score, flush=True)
                scores.append(score)
                steps_ms += trial_ms
            median_ms, p99_ms = np.percentile(steps_ms, (50, 99))
            step = f"a step takes {median_ms:.1f} ms, and {p99_ms:.0f} at p99"
            print(f"{name}: {given.summary(scores)}; {step}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (QualiaError, FileNotFoundError) as error:
        sys.exit(str(error))
