import json
import shutil

import pytest
from typer.testing import CliRunner

from qualia_arena_recorder.audit import baseline, drift
from qualia_arena_recorder.audit.citations import unresolved
from qualia_arena_recorder.audit.findings import Reference, State, Trend
from qualia_arena_recorder.pins import FOR_MODEL
from qualia_arena_recorder.sealed import RunEvidence
from qualia_cli.main import app
from support.wearing_robot import WearingRobot


@pytest.fixture
def robot(store):
    """With a minute of good driving, which nobody has audited."""
    robot = WearingRobot(store.home)
    robot.run(30, 35)
    return robot


def worse(review, reference=Reference.GOOD_RUNS):
    return [d.signal for d in review.drifts if d.trend is Trend.WORSE and d.reference is reference]


def qualia(robot, *words):
    return CliRunner().invoke(app, [*words, "--home", str(robot.home.path)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("decay", "signal"),
    [
        ({"dirt": 0.03}, "scan_dropouts"),
        ({"slip": 0.07}, "wheel_ratio"),
        ({"late_s": 0.05}, "pose_delay_s"),
        ({"late_s": (0.002, 0.1)}, "pose_delay_s"),  # in bursts
    ],
)
def test_a_decay_is_one_finding_until_it_is_mended(robot, decay, signal):
    review = robot.audit(worn := robot.run(decay))
    (finding,) = review.findings
    assert worse(review) == [finding.symptom] == [signal]
    assert not unresolved(RunEvidence(robot.home, worn), finding.citations)
    assert robot.audit(worn).findings == (finding,)
    assert robot.audit(robot.run(10)).findings[0].state is State.OPEN
    assert robot.audit(robot.run(25)).findings[0].state is State.GONE


def test_with_no_baseline_or_too_little_driving_it_says_so(robot):
    first, parked = robot.audit("run-1"), robot.audit(robot.run({"speed_mps": 0, "dirt": 0.1}))
    assert first.drifts == parked.drifts == parked.findings == ()
    assert first.notes[0].startswith("There is no baseline yet")
    assert parked.notes[0].startswith("Drift needs 20 s of driving")


def test_the_baseline_does_not_follow_a_slow_decay(robot):
    reviews = [robot.audit(robot.run({"dirt": 0.004 * n}, days=3)) for n in range(1, 8)]
    assert (worse(reviews[0]), worse(reviews[-1])) == ([], ["scan_dropouts"])
    assert reviews[-1].drifts[0].reference_mean < 0.004
    assert "frozen" in qualia(robot, "baseline", "show").stdout


def test_a_run_of_a_month_is_compared_with_its_own_start(store, monkeypatch):
    monkeypatch.setattr(drift, "RECENT_SAMPLES", 6)
    robot = WearingRobot(store.home)
    weeks = ({"dirt": 0.01 * week, "after_days": 7} for week in range(1, 5))
    assert worse(robot.audit(robot.run(30, 35, *weeks))) == ["scan_dropouts"]


def test_an_improvement_is_no_finding(store):
    robot = WearingRobot(store.home)
    robot.run(*[{"slip": 0.08, "duration_s": 35}] * 2)
    review = robot.audit(robot.run(30))
    assert [each.signal for each in review.drifts if each.trend is Trend.BETTER] == ["wheel_ratio"]
    assert not review.findings


def test_driving_with_a_fault_is_not_learned(store):
    robot = WearingRobot(store.home)
    robot.run(*[{"slip": 0.8, "duration_s": 35}] * 2)
    assert not robot.audit(robot.run(30)).drifts


@pytest.mark.parametrize("about", [{"map_path": None}, {"source": "sim"}, {"source": "player"}])
def test_other_conditions_are_not_compared(robot, about):
    assert not robot.audit(robot.run({"late_s": 0.05}, **about)).findings


def test_a_changed_robot_starts_afresh(robot):
    changed = {"slip": 0.07, "duration_s": 35}
    assert worse(robot.audit(robot.run(changed)))
    assert "baseline.previous.json" in qualia(robot, "baseline", "reset").stdout
    robot.run(changed, changed)
    assert [each.state for each in robot.audit(robot.run(changed)).findings] == [State.GONE]


def test_the_baseline_outlives_retention(robot, store):
    robot.audit("run-1")
    worn = robot.run({"dirt": 0.03})
    store.expire(store.catalog.entries("run_id = 'run-1'"))
    review = robot.audit(worn)
    assert worse(review) == ["scan_dropouts"]
    assert "expired" in review.notes[0]
    assert "run-1_0.mcap" in review.notes[0]


@pytest.mark.parametrize("how", ["changed", "missing"])
def test_no_drift_rests_on_a_spoiled_segment(robot, how):
    worn = robot.run({"dirt": 0.03})
    assert worse(robot.audit(worn))
    whole = (path := robot.segment("run-1")).read_bytes()
    path.write_bytes(whole[::-1]) if how == "changed" else path.unlink()
    review = robot.audit(worn)
    assert not review.drifts
    assert f"run-1_0.mcap ({how}" in review.notes[0]
    path.write_bytes(whole)
    assert worse(robot.audit(worn))


def test_the_active_models_training_data_is_a_reference_too(robot, store):
    store.catalog.pins.set_only(store.catalog.kept_files(), FOR_MODEL)
    review = robot.audit(worn := robot.run({"dirt": 0.03}))
    assert worse(review) == worse(review, Reference.TRAINING_DATA) == ["scan_dropouts"]
    assert len(review.findings) == 1
    qualia(robot, "baseline", "reset")
    assert "train the model again" in robot.audit(worn).findings[0].text
    store.catalog.pins.set_only((), FOR_MODEL)
    assert not robot.audit(worn).drifts


def test_each_audit_reads_a_bounded_part_of_the_backlog(robot, monkeypatch):
    monkeypatch.setattr(baseline, "LEARNING_BUDGET_S", 20)
    worn = robot.run({"dirt": 0.03})
    assert [worse(robot.audit(worn)) for _ in range(2)] == [[], ["scan_dropouts"]]


def test_a_mirror_without_a_catalog_has_drift(robot, tmp_path):
    worn = robot.run({"dirt": 0.03})
    for name in ("evidence", "keys"):
        shutil.copytree(robot.home.path / name, tmp_path / name)
    assert worse(WearingRobot(type(robot.home)(tmp_path)).audit(worn)) == ["scan_dropouts"]


def test_trouble_with_its_files_costs_no_verdict_and_loses_nothing(robot):
    worn, folder = robot.run({"dirt": 0.03}), robot.home.path / "findings"
    folder.write_text("")  # so nothing can be written there, even by root
    review = robot.audit(worn)
    assert review.findings
    assert "could not be written" in review.notes[-1]
    folder.unlink()
    folder.mkdir()
    (folder / "baseline.json").write_text(newer := json.dumps({"version": 2}))
    (folder / "findings.json").write_text("{")
    assert robot.audit(worn).findings
    assert (folder / "baseline.json").read_text() == newer
    assert (folder / "findings.json.damaged-1").read_text() == "{"
