"""The smallest decay that the audit's drift finds, and its false alarms in other buildings.

One robot patrols two generated offices for its baseline, and `qualia improve` trains a model on
that. Every later patrol is in another building, and is audited in its own copy of that home.
`--logs` tries the lidar's signals on real logs instead, and `--live` starves a running stack.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import DATA
from benchmarks.audit.trial import Trial
from benchmarks.launched import QUALIA, Launched
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.baseline import MAX_SAMPLES, MIN_SAMPLES
from qualia_arena_recorder.audit.divergence import compare
from qualia_arena_recorder.audit.drift import RECENT_SAMPLES
from qualia_arena_recorder.audit.findings import Kind, Reference, Trend
from qualia_arena_recorder.audit.indicators import INDICATORS, MIN_SPEED_MPS, SAMPLE_S
from qualia_arena_recorder.audit.lidar_wear import PERIOD_S, LidarWear, Wear
from qualia_arena_recorder.audit.subject import Subject
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.logs import open_log
from qualia_core.mapfiles import load_map
from qualia_core.missions import MissionRequest
from qualia_core.sensors.readings import Odometry, RawScan
from qualia_ros.topics import POSE
from qualia_sim.buildings import generate
from qualia_sim.world import World

PLANS = ("aws_small_house", "aws_bookstore", "mrpb_office02", "nav2_depot", "mrpb_room02")
LOGS = ("mit-csail.clf", "fr079.clf.bz2", "intel.clf.bz2", "freiburg-hospital.clf.bz2")
DAYS = (
    {"people": True, "speckle": 0.002},
    {},
    {"dark_surfaces": 0.15},
    {"people": True, "closing_doors": True},
)
BASELINE_RUNS, PATROL_S, TRACK_M = 6, 60, 0.3
HEALTHY_DIRT, HEALTHY_WORK_S = (0.001, 0.005), (0.010, 0.020)  # drawn for each run
LIVE_RUNS = (110, 0), (60, 0.1), (60, 0.2), (50, 0)  # its length, and the pauses of `pose`, in s


class Decay(NamedTuple):
    dirt: float = 0
    """The share of beams lost at random, at 2 m. It grows with the range."""
    smear_deg: float = 0
    slip: float = 0
    """The share of the wheels' motion that is lost."""
    left_slip: float = 0
    """The same, of the left wheel alone."""
    slowdown: float = 1
    """How many times longer `pose` takes for a scan."""


LEVELS = {
    "dirt": ("scan_dropouts", (0.01, 0.02, 0.04)),
    "smear_deg": ("scan_blind", (5, 10, 20)),
    "slip": ("wheel_ratio", (0.04, 0.08, 0.12)),
    "left_slip": ("turn_error", (0.015, 0.03, 0.05)),
    "slowdown": ("pose_delay_s", (2, 3, 5)),
}


class WornWorld(World):
    decay = Decay()

    def _move(self, pose):
        x, y, yaw = self.truth.inverse() @ pose
        lost_m = self.decay.left_slip * (x - yaw * TRACK_M / 2)
        step = x - lost_m / 2, y, yaw + lost_m / TRACK_M
        super()._move(self.truth @ Pose2(*((1 - self.decay.slip) * part for part in step)))

    def _scans(self, before):
        random, scans = np.random.default_rng(self.now_ns), []
        for scan in super()._scans(before):
            kept = (1 - self.decay.dirt) ** (np.nan_to_num(scan.ranges, posinf=0) / 2)
            ranges = np.where(random.random(len(kept)) < kept, scan.ranges, np.float32("inf"))
            scans.append(replace(scan, ranges=ranges))
        return scans


class Patrol(Trial):
    """To and fro until its time is up. The wheels' calibration follows the seed, as by a floor."""

    def __init__(self, folder, plan, seed, decay, day=(), **options):
        super().__init__(folder, plan, seed, day=dict(day), world=WornWorld, **options)
        dirt = decay.dirt + self.random.uniform(*HEALTHY_DIRT)
        self._work_s = decay.slowdown * self.random.uniform(*HEALTHY_WORK_S)
        self.world.decay = decay._replace(dirt=dirt)
        if decay.smear_deg:
            self.world.lidar.cover(120, 120 + decay.smear_deg)
        self._publish, self.stack.tape.publish = self.stack.tape.publish, self._publish_late

    def drive(self, duration_s):
        """Returns the run's id. The run ends in the middle of its mission, which does not fail."""
        route = [{"x": x, "y": y} for x, y, _ in (*self.route, self.world.start)] * 5
        while self.world.now_ns < duration_s * NS_PER_S:
            self.stack.tick()
            if self.world.now_ns == 4 * NS_PER_S:
                self.submit(MissionRequest(kind="patrol", waypoints=route))
        self.stack.close()
        return self.stack.run.id

    def _publish_late(self, topic, **fields):
        """The cores take no time, so a pose's delay is drawn, and put into its log time."""
        late_ns = round(self.random.gamma(4, self._work_s / 4) * NS_PER_S) * (topic is POSE)
        self.world.now_ns += late_ns
        self._publish(topic, **fields)
        self.world.now_ns -= late_ns


def building(number):
    """Every other one is a public floor plan."""
    if number % 2:
        return generate(number)
    return load_map(next((DATA / "maps" / PLANS[number // 2 % len(PLANS)]).glob("*.yaml")))


def audited(baseline, seed, decay):
    """The drifts of a patrol's report, by reference and signal."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(baseline / "home", Path(folder, "home"), symlinks=True)
        patrol = Patrol(Path(folder), building(seed), seed, decay, DAYS[seed // 2 % len(DAYS)])
        report = audit(patrol.home, Subject(patrol.drive(PATROL_S))).report
    drifts = {(each.reference, each.signal): each for each in report.drifts}
    found = {each.symptom for each in report.findings if each.kind is Kind.DRIFT}
    assert found == {signal for _, signal in worse_in(drifts)}
    return drifts


def worse_in(drifts):
    return {key for key, each in drifts.items() if each.trend is Trend.WORSE}


def print_healthy(runs):
    alarms, measured = sum(bool(worse_in(run)) for run in runs), sum(map(bool, runs))
    print(f"healthy: {measured} of {len(runs)} drove enough, with a false alarm in {alarms}")
    for key in product(Reference, (indicator.signal for indicator in INDICATORS)):
        drifts = [run[key] for run in runs if key in run]
        means = sorted(each.mean for each in drifts) or [np.nan]
        trends = dict(Counter(each.trend.value for each in drifts))
        print(f"  {key[0].value:14} {key[1]:14} {means[0]:.4f} to {means[-1]:.4f}  {trends}")


def print_decayed(name, signal, runs):
    worse = Counter(key for run in runs for key in worse_in(run))
    found = ", ".join(f"{worse.pop((each, signal), 0)} by {each.value}" for each in Reference)
    key = Reference.GOOD_RUNS, signal
    means = " ".join(f"{run[key].mean:.3f}" if key in run else "-" for run in runs)
    others = sorted({other for _, other in worse})
    print(f"{name}: of {len(runs)}, {found} ({means}); other signals: {others}", flush=True)


def simulated(first_seed, healthy, repeats):
    with tempfile.TemporaryDirectory() as name:
        for seed in range(BASELINE_RUNS):
            Patrol(baseline := Path(name), generate(seed % 2), seed, Decay()).drive(PATROL_S)
        improve = [*QUALIA, "improve", "--home", baseline / "home"]
        subprocess.run(improve, check=True, stdout=subprocess.DEVNULL)
        seeds = range(first_seed, first_seed + healthy)
        print_healthy([audited(baseline, seed, Decay()) for seed in seeds])
        seeds = range(first_seed + healthy, first_seed + healthy + repeats)
        for kind, (signal, levels) in LEVELS.items():
            for level in levels:
                runs = [audited(baseline, seed, Decay(**{kind: level})) for seed in seeds]
                print_decayed(f"{kind} {level:g}", signal, runs)


def wear_in(log, dirt):
    """The samples of each of the lidar's signals, with a share of the beams removed at random."""
    wear, random, rows = LidarWear(), np.random.default_rng(0), []
    pose = last = None
    due_ns = 0
    for reading in log:
        if isinstance(reading, Odometry):
            pose = reading.pose
        elif isinstance(reading, RawScan) and not reading.topic and reading.stamp_ns >= due_ns:
            if last and pose.distance_m(last) > MIN_SPEED_MPS * PERIOD_S:
                ranges = np.where(random.random(len(reading.ranges)) < dirt, 0, reading.ranges)
                rows.append(wear.add(replace(reading, ranges=ranges)))
            last, due_ns = pose, reading.stamp_ns + PERIOD_S * NS_PER_S
    size, columns = (
        round(SAMPLE_S / PERIOD_S),
        (each[np.isfinite(each)] for each in np.array(rows).T),
    )
    means = (each[: len(each) // size * size].reshape(-1, size).mean(axis=1) for each in columns)
    return dict(zip(Wear._fields, means, strict=True))


def logged():
    """Each log's start is the baseline for every other building, in short and in full windows."""
    logs = {name: list(open_log(DATA / "logs" / name).readings()) for name in LOGS}
    clean = {name: wear_in(log, 0) for name, log in logs.items()}
    for dirt in (0, 0.01, 0.02):
        worn = {name: wear_in(log, dirt) for name, log in logs.items()}
        for indicator in (each for each in INDICATORS if each.signal in Wear._fields):
            for size in (MIN_SAMPLES, RECENT_SAMPLES):
                trends = [
                    compare(window, before, indicator.tolerance_at(before), indicator.ideal).trend
                    for name in LOGS
                    for before in [clean[name][indicator.signal][:MAX_SAMPLES]]
                    for now in (worn[other][indicator.signal] for other in LOGS if other != name)
                    for window in now[: len(now) // size * size].reshape(-1, size)
                ]
                print(
                    f"{dirt:.0%} of beams removed, {indicator.signal}, {size * SAMPLE_S:g} s: "
                    f"worse in {trends.count(Trend.WORSE)} of {len(trends)}"
                )


def starve(process, duration_s, pause_s):
    """It runs for a fifth of the time. The pauses vary, so as not to keep step with scans."""
    until_s = time.monotonic() + duration_s
    while time.monotonic() < until_s:
        paused_s = pause_s * np.random.uniform(2 / 3, 4 / 3)
        process.suspend()
        try:
            time.sleep(paused_s)
        finally:
            process.resume()
        time.sleep(paused_s / 4)


def live():
    """A stack explores a new building in each run, all in one home."""
    settings = {"learning": {"automatic": False}}
    with tempfile.TemporaryDirectory() as folder:
        for seed, (duration_s, pause_s) in enumerate(LIVE_RUNS):
            with Launched(Path(folder), ["--seed", seed], settings) as stack:
                if pause_s:
                    starve(stack.process("pose"), duration_s, pause_s)
                else:
                    time.sleep(duration_s)
            report = audit(stack.home, Subject(stack.run.id)).report
            print(f"pauses of {pause_s:g} s: {report.summary}")
            for each in report.drifts:
                print(f"  {each.trend.value}: {each.text}")
            print("  findings:", [f"{f.symptom} {f.state.value}" for f in report.findings])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--healthy", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--logs", action="store_true")
    parser.add_argument("--live", action="store_true")
    arguments = parser.parse_args()
    if arguments.logs:
        logged()
    elif arguments.live:
        live()
    else:
        simulated(arguments.seed, arguments.healthy, arguments.repeats)


if __name__ == "__main__":
    main()
