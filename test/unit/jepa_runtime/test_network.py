import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_jepa_runtime.model.features import BINS, Frame, FrameHistory, range_features
from qualia_jepa_runtime.model.network import SHAPES, Network
from qualia_jepa_runtime.training.dataset import STRETCH_NS, extract
from qualia_jepa_runtime.training.evaluate import auroc, evaluate
from support.learning import Wanderer, candidate


def room_scan(bearings):
    ranges = 2 / np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)) / 1.5)
    return Scan(0, (0.0, 0.0), bearings, ranges, 3.0)


def test_the_network_has_under_a_million_parameters():
    assert sum(map(math.prod, SHAPES.values())) < 1_000_000


@pytest.mark.parametrize(("beams", "first"), [(200, -math.pi), (1440, 0.0), (455, 2.0)])
def test_any_lidar_gives_the_same_features_for_a_room(beams, first):
    usual = range_features(room_scan(np.radians(np.arange(-180.0, 180.0))))
    other = range_features(room_scan(first + np.linspace(0, math.tau, beams, endpoint=False)))
    assert np.abs(other - usual).max() < 0.02


def test_a_half_circle_lidar_leaves_the_rear_unknown_and_lone_dropouts_are_filled():
    scan = room_scan(np.radians(np.arange(-90.0, 90.0)))
    scan.ranges[::7], scan.ranges[3::7] = np.nan, np.inf
    features = range_features(scan)
    assert np.nanmax(features) < math.log(3.8)
    assert np.isnan(features[BINS // 4 + 1 : -BINS // 4 - 1]).all()
    assert np.isfinite(np.roll(features, BINS // 4)[: BINS // 2]).all()


def test_a_slow_robot_is_predicted_from_further_back():
    def start_s(speed_mps):
        history, features = FrameHistory(), np.zeros(BINS, np.float32)
        history.extend(Frame(i * 10**8, features, Pose2(speed_mps * i / 10)) for i in range(21))
        return history.start_for(history.pop()).stamp_ns / 1e9

    assert [start_s(0.5), start_s(0.09), start_s(0)] == [1.8, 1.5, 1.8]


def test_numpy_serves_what_torch_trained():
    steps, weights = extract(Wanderer(1).observations(4)).steps, candidate().weights
    steps.before[:, 30:70] = np.nan
    served = Network(weights)
    trained = Network({name: torch.tensor(w) for name, w in weights.items()}, torch)
    ours = served.predict(served.encode(steps.before), steps.action)
    theirs = trained.predict(trained.encode(torch.tensor(steps.before)), torch.tensor(steps.action))
    for a, b in zip(ours, theirs, strict=True):
        assert a.dtype == np.float32
        np.testing.assert_allclose(a, b.numpy(), atol=1e-4)


@pytest.mark.parametrize("half_blind", [False, True])
def test_the_model_holds_in_an_unseen_building_with_people(half_blind):
    observations = list(Wanderer(2, people=True).observations(40))
    if half_blind:
        for observation in observations:
            observation.scan.ranges[np.cos(observation.scan.bearings) < 0] = np.nan
    evaluation = evaluate(candidate().network(), extract(observations).steps)
    assert evaluation.error_ratios["copy-last"] < 0.5
    assert evaluation.error_ratios["shuffled actions"] < 0.5
    assert min(map(evaluation.auroc, evaluation.faulty)) > 0.95


def test_slip_and_standing_still_are_left_out_of_a_dataset():
    wanderer = Wanderer(1)
    observations = list(wanderer.observations(9))
    wanderer.world.inject("slipping")
    observations += wanderer.observations(5)
    last = observations[-1]
    for later_s in np.arange(10, 13, 0.1):
        stamp_ns = last.scan.stamp_ns + round(later_s * 1e9)
        observations.append(replace(last, scan=replace(last.scan, stamp_ns=stamp_ns)))
    dataset = extract(observations)
    assert 7 < dataset.driving_s < 9.5
    assert np.sum(dataset.stretch >= 10e9 // STRETCH_NS) < 5


def test_what_is_held_out_does_not_depend_on_where_a_log_is_cut():
    observations = list(Wanderer(1).observations(30))
    whole, tail = extract(observations), extract(observations[137:])
    trained_on = {row.tobytes() for row in whole.after[~whole.held_out]}
    assert tail.held_out.sum() > 30
    assert not trained_on & {row.tobytes() for row in tail.after[tail.held_out]}


def test_auroc_counts_ties_as_half():
    assert auroc(np.array([1.0, 2.0]), np.array([2.0, 3.0])) == 0.875
    assert auroc(np.zeros(3), np.zeros(5)) == 0.5
