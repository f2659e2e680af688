"""The world model and the scan matcher, put to the same pairs of scans."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.features import (
    Frame,
    FrameHistory,
    Steps,
    is_driving,
    motion_m,
    range_features,
)
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.model.scan_match_check import achieved_fraction
from qualia_jepa_runtime.model.scores import score
from qualia_jepa_runtime.training.dataset import Dataset
from qualia_jepa_runtime.training.evaluate import auroc, evaluate
from qualia_jepa_runtime.training.train import train
from qualia_runners.scan_matching.scan_odometry import ScanOdometry


@dataclass(frozen=True)
class Pair:
    before: Scan
    odometry: Pose2
    after: Scan

    @property
    def action(self) -> Pose2:
        return Pose2(*self.before.origin).inverse() @ self.odometry @ Pose2(*self.after.origin)


def fit(dataset: Dataset, iterations: int) -> tuple[Network, Calibration]:
    started_s = time.process_time()
    network = Network(train(dataset.steps[~dataset.held_out], iterations, 0, lambda _: None))
    took_s = time.process_time() - started_s
    print(f"trained on {dataset.driving_s:.0f} s of driving in {took_s:.0f} s of CPU", flush=True)
    return network, evaluate(network, dataset.steps[dataset.held_out]).calibration()


def pairs_in(observations: Iterable[Observation]) -> Iterator[Pair]:
    """Every step of driving. None is left out for disagreeing with the scan matcher."""
    history, seen = FrameHistory(), {}
    for observation in observations:
        seen[frame := Frame.of(observation)] = observation
        if (start := history.start_for(frame)) and is_driving(start.action_to(frame)):
            first = seen[start]
            odometry = first.odom_from_base.inverse() @ observation.odom_from_base
            yield Pair(first.scan, odometry, observation.scan)
        history.append(frame)


def steps_of(pairs: Sequence[Pair]) -> Steps:
    return Steps(
        np.array([range_features(pair.before) for pair in pairs]),
        np.array([pair.action for pair in pairs], np.float32),
        np.array([range_features(pair.after) for pair in pairs]),
    )


def print_aurocs(network: Network, normal: Sequence[Pair], faulty: dict[str, list[Pair]]) -> None:
    usual, matched = score(network, steps_of(normal)), [_matched(pair) for pair in normal]
    for fault, pairs in faulty.items():
        model = auroc(getattr(usual, fault), getattr(score(network, steps_of(pairs)), fault))
        matcher = auroc(
            np.array([_suspicion(fault, *both) for both in zip(normal, matched, strict=True)]),
            np.array([_suspicion(fault, pair, _matched(pair)) for pair in pairs]),
        )
        print(f"  AUROC {fault:<10} model {model:.3f}  scan matcher {matcher:.3f}  n={len(pairs)}")


def _matched(pair: Pair) -> Pose2 | None:
    tracker = ScanOdometry()
    tracker.track(Observation(pair.before, Pose2()))
    fix = tracker.track(Observation(pair.after, pair.odometry))
    return fix.track_from_base if fix.matched else None


def _suspicion(fault: str, pair: Pair, matched: Pose2 | None) -> float:
    if fault == "kidnapped":
        return motion_m(pair.odometry.inverse() @ matched) if matched else np.inf
    return 1 - achieved_fraction(pair.odometry, matched or pair.odometry)
