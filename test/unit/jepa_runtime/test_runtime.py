import math
from contextlib import closing

import pytest

from qualia_braid.belief.arena import Layer
from qualia_braid.events import PromotionAccepted, PromotionRolledBack
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_jepa_runtime.inference.drift import WINDOW_STEPS, Drift
from qualia_jepa_runtime.inference.runtime import Runtime
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.registry import Registry
from qualia_sim.faults import request_fault, requested_faults
from support.learning import Wanderer, candidate, promote


class Rig:
    """A runtime on a wandering robot. Ground truth replaces the scan matcher."""

    def __init__(self, home, arena):
        self.home, self.folder, self.events, self.logged = home, ModelFolder(home), {}, []
        self.wanderer = Wanderer(3, people=True)
        self.runtime = Runtime(self.folder, arena, self.report, self.logged.append, print)

    def report(self, event, key):
        self.events.setdefault(key, event)

    def drive(self, duration_s, matcher=True):
        self.runtime.follow(self.folder.pointer())
        ticks = []
        for observation in self.wanderer.observations(duration_s):
            if matcher:
                self.runtime.scan_match.on_pose(
                    observation.scan.stamp_ns, self.wanderer.world.truth
                )
            ticks.append(self.runtime.tick(observation, observation.scan.stamp_ns))
        return ticks

    def grant_the_rollback(self):
        with closing(Registry(self.home)) as registry:
            registry.roll_back(self.runtime.rollback.generation, self.runtime.rollback.reason, 9)


@pytest.fixture
def rig(tmp_path, arena):
    return Rig(Home(tmp_path), arena)


@pytest.fixture
def served(rig):
    promote(rig.home, candidate().to_bytes())
    rig.drive(3)
    return rig


def test_a_model_takes_over_between_two_ticks_and_is_reported_once(rig, arena):
    assert all(math.isnan(tick.surprise) for tick in rig.drive(1))
    assert (arena.read(Layer.LATENT), rig.events) == (None, {})
    for generation in (1, 2):
        promote(rig.home, candidate(seed=generation).to_bytes())
        ticks = rig.drive(1) + rig.drive(1)
        assert [tick.generation for tick in ticks] == [generation] * 20
        assert all(math.isfinite(tick.surprise + tick.entropy + tick.drift) for tick in ticks)
    belief = arena.read(Layer.LATENT)
    assert (belief.stamp_ns, len(belief.mean)) == (rig.wanderer.world.now_ns, 64)
    assert abs(belief.residual).mean() < 0.2 * belief.mean.std()

    Runtime(rig.folder, arena, rig.report, print, print).follow(rig.folder.pointer())  # a restart
    assert list(rig.events.values()) == [PromotionAccepted(generation=g) for g in (1, 2)]


def test_a_model_that_does_not_load_leaves_the_old_one_serving_and_is_rolled_back(served):
    entry = promote(served.home, candidate(seed=5).to_bytes())
    served.folder.candidate_file(entry.candidate).write_bytes(b"bit rot")
    assert {(t.generation, math.isfinite(t.surprise)) for t in served.drive(1)} == {(1, True)}
    served.grant_the_rollback()
    served.drive(1)
    reason = "it does not load: the file has changed since it was registered"
    assert list(served.events.values())[1:] == [PromotionRolledBack(generation=1, reason=reason)]
    assert served.runtime.rollback is None


@pytest.mark.parametrize("fault", ["stuck", "slipping", "kidnapped"])
def test_each_fault_raises_its_alarm_with_the_scan_matchers_and_then_clears(served, fault):
    assert not any(tick.alarm for tick in served.drive(10))
    served.wanderer.world.inject(fault)
    ticks = served.drive(2)
    assert (fault, fault, False) in {(t.alarm, t.geometry, t.approved) for t in ticks}
    served.wanderer.world.inject("none")
    assert not served.drive(2)[-1].alarm


@pytest.mark.parametrize("glitch", [0.3, math.nan])
def test_one_bad_scan_is_no_kidnap(served, glitch):
    [observation] = served.wanderer.observations(0.1)
    observation.scan.ranges[:] = glitch
    served.runtime.tick(observation, 0)
    assert not any(tick.alarm for tick in served.drive(2))


def test_approval_reaches_the_ticks_without_another_promotion(served):
    with closing(Registry(served.home)) as registry:
        registry.approve(1, "Ada", 2)
    assert all(tick.approved for tick in served.drive(1))
    assert len(served.events) == 1


def test_lasting_surprise_is_recalibrated_once_and_then_rolled_back(served):
    served.drive(35)
    assert served.logged == ["serving generation 1"]
    served.wanderer.world.inject("loose")
    served.drive(100)
    assert sum(line.endswith("recalibrated") for line in served.logged) == 1
    served.grant_the_rollback()
    assert served.drive(1)[0].generation == 0
    assert "drift" in list(served.events.values())[-1].reason


def test_surprise_is_no_drift_unless_the_scan_matcher_agrees_with_odometry(served):
    served.wanderer.world.inject("loose")
    served.drive(70, matcher=False)
    assert served.logged == ["serving generation 1"]


def test_the_simulator_takes_only_faults_that_it_knows(run):
    with pytest.raises(QualiaError, match="simulated"):
        request_fault(run, "stuck")
    simulated = run.model_copy(update={"nodes": ("sim",)})
    with pytest.raises(QualiaError, match="there are none, stuck"):
        request_fault(simulated, "stuk")
    request_fault(simulated, "kidnapped")
    assert requested_faults(simulated) == ("kidnapped",)


def test_a_modest_shift_is_corrected_by_recalibration_alone():
    normal = candidate().manifest.calibration
    drift = Drift(normal)
    for _ in range(5 * WINDOW_STEPS):
        drift.add(normal.usual_misfit + 4.5 * normal.misfit_spread)
    assert (drift.recalibrated, drift.failure, round(drift.level)) == (True, "", 1)
