"""Trains the world model in the demo's empty building, and faults it in others, with people."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from benchmarks import DATA
from benchmarks.detectors import Pair, fit, pairs_in, print_aurocs
from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.mapfiles import load_map
from qualia_core.sensors.readings import Reading
from qualia_core.sensors.scans import Observation
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_jepa_runtime.inference.drift import Drift
from qualia_jepa_runtime.model.fault_detector import FaultDetector
from qualia_jepa_runtime.model.features import Frame
from qualia_jepa_runtime.model.scores import FAULTS
from qualia_jepa_runtime.training.dataset import extract
from qualia_sim.bench import Trial
from qualia_sim.buildings import generate
from qualia_sim.faults import FaultyWorld
from qualia_sim.world import World

PLANS = ("aws_small_house/map.yaml", "aws_bookstore/map.yaml", "nav2_depot/depot.yaml")
GENERATED = range(201, 207)
PEOPLE = Disturbances(people=True)
EPISODES = 12  # of each fault, in each building
LEAD_TICKS, FAULT_TICKS = 20, 40
SETTINGS = Settings()


class Taped(World):
    """Explores, and keeps what it read and what it was told."""

    def explore(self) -> "Taped":
        self.readings: list[Reading] = [self.mount]
        self.ticks: list[tuple[Pose2, Velocity]] = []
        self._told = Velocity()
        trial = Trial(self, SETTINGS, BeliefRisk())
        while not trial.outcome:
            trial.tick()
        return self

    def command(self, velocity: Velocity) -> None:
        self._told = velocity
        super().command(velocity)

    def step(self) -> list[Reading]:
        self.ticks.append((self.truth, self._told))
        self.readings += (readings := super().step())
        return readings


def observed(readings: list[Reading]) -> list[Observation]:
    return list(ScanOdomSynchronizer(SETTINGS).observe(readings))


def episodes(plan: Grid, tape: Taped, fault: str) -> Iterator[tuple[list[Observation], int]]:
    """Stretches of the exploration driven again, each with the time when its fault began."""
    random, ticks = np.random.default_rng(len(fault)), LEAD_TICKS + FAULT_TICKS
    for first in random.integers(len(tape.ticks) - ticks, size=EPISODES):
        world = FaultyWorld(plan, int(first), PEOPLE, start=tape.ticks[first][0])
        readings, began_ns = [world.mount], 0
        for tick, (_, velocity) in enumerate(tape.ticks[first : first + ticks]):
            if tick == LEAD_TICKS:
                world.inject(fault)
                began_ns = world.now_ns
            world.command(velocity)
            readings += world.step()
        yield observed(readings), began_ns


def main() -> None:
    dataset = extract(observed(Taped(generate(0), 0).explore().readings))
    network, calibration = fit(dataset, SETTINGS.learning.iterations)
    plans = [*map(generate, GENERATED), *(load_map(DATA / "maps" / plan) for plan in PLANS)]

    normal: list[Pair] = []
    faulty: dict[str, list[Pair]] = {fault: [] for fault in FAULTS}
    delays_s: dict[str, list[float]] = {fault: [] for fault in FAULTS}
    false_alarms: Counter[str] = Counter()
    ticks_ms, recalibrations, minutes = [], 0, 0.0
    for seed, plan in enumerate(plans, start=1):
        tape, detector, drift = (
            Taped(plan, seed, PEOPLE).explore(),
            FaultDetector(),
            Drift(calibration),
        )
        observations = observed(tape.readings)
        for observation in observations:
            was, started_s = detector.alarm, time.thread_time()
            result = detector.update(Frame.of(observation), network, calibration)
            ticks_ms.append(1000 * (time.thread_time() - started_s))
            false_alarms.update([detector.alarm] if detector.alarm and not was else [])
            if result and result.driving:
                drift.add(float(result.scores.misfit[0]))
        minutes += tape.now_ns / NS_PER_S / 60
        recalibrations += drift.recalibrated
        normal += list(pairs_in(observations))[::10]

        for fault in FAULTS:
            for observations, began_ns in episodes(plan, tape, fault):
                faulty[fault] += [
                    pair
                    for pair in pairs_in(observations)
                    if pair.after.stamp_ns > began_ns
                    and (pair.before.stamp_ns <= began_ns) == (fault == "kidnapped")
                ]
                detector = FaultDetector()
                for frame in map(Frame.of, observations):
                    detector.update(frame, network, calibration)
                    if detector.alarm == fault and frame.stamp_ns > began_ns:
                        delays_s[fault].append((frame.stamp_ns - began_ns) / NS_PER_S)
                        break

    print(f"{len(plans)} unseen buildings with people, {len(normal)} normal steps:")
    print_aurocs(network, normal, faulty)
    for fault, delays in delays_s.items():
        caught = f"{len(delays)} of {EPISODES * len(plans)}"
        print(f"  {fault}: named within 2 s in {caught}, after a median {np.median(delays):.1f} s")
    print(f"  false alarms in {minutes:.0f} minutes: {false_alarms.total()} {dict(false_alarms)}")
    print(f"  recalibrations: {recalibrations}")
    median, worst = np.quantile(ticks_ms, (0.5, 0.99))
    print(f"  a tick: median {median:.2f} ms of CPU, 99th percentile {worst:.2f} ms")


if __name__ == "__main__":
    main()
