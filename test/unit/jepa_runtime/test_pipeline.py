import shutil
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from qualia_core.errors import QualiaError
from qualia_core.settings import Settings
from qualia_core.settings.schema import LearningSettings
from qualia_core.state.home import Home
from qualia_jepa_runtime.training import pipeline as pipeline_module
from qualia_jepa_runtime.training import sources
from qualia_jepa_runtime.training.train import new_weights
from support.learning import (
    SETTINGS,
    candidate,
    home_with_evidence,
    pipeline_in,
    promote,
    record,
    reweighted,
)


@pytest.fixture
def home(tmp_path):
    return home_with_evidence(tmp_path)


def round_for(home, data):
    with pipeline_in(home) as pipeline:
        return pipeline.evaluate_and_promote(pipeline.registry.submit(data))


def test_a_good_candidate_is_promoted_with_its_figures_and_a_plot(home):
    entry = round_for(home, candidate().to_bytes())
    assert (entry.generation, entry.reason) == (1, "")
    assert {gate.name: gate.figure for gate in entry.gates}["error ÷ copy-last"] < 0.5
    with pipeline_in(home) as pipeline, Image.open(pipeline.registry.folder.plot_file(1)) as plot:
        assert pipeline.registry.folder.pointer().candidate == entry.candidate
        assert pipeline.registry.details("1").rounds == [entry]
        assert len(plot.getcolors(10**6)) > 4


def collapsed():
    return reweighted(lambda name, w: w * 1e-3 if name.startswith("encoder.2") else w).to_bytes()


def never_trained():
    return replace(candidate(), weights=new_weights(np.random.default_rng(0))).to_bytes()


def action_blind():
    return reweighted(lambda name, w: w * (not name.startswith(("flow", "action")))).to_bytes()


def non_finite():
    return reweighted(lambda name, w: w * np.nan if name == "flow.bias" else w).to_bytes()


def overflowing():
    return reweighted(lambda _, w: w * 1e30).to_bytes()


def misshapen():
    return reweighted(lambda _, w: w[1:]).to_bytes()


def truncated():
    return candidate().to_bytes()[:-1000]


def tampered():
    data = bytearray(candidate().to_bytes())
    data[len(data) // 2] ^= 1
    return bytes(data)


def tampered_manifest():
    return candidate().to_bytes().replace(b'"iterations":600', b'"iterations":900')


def citing_missing_evidence():
    return candidate(evidence=(*candidate().manifest.evidence, "0" * 64)).to_bytes()


def oversensitive():
    calibration = candidate().manifest.calibration.model_copy(update={"held_back_above": -99.0})
    return candidate(calibration=calibration).to_bytes()


def from_a_newer_qualia():
    return candidate(version=2).to_bytes()


def foreign():
    return safetensors.numpy.save({"weight": np.ones(3)})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (collapsed, "collapse: latent deviation"),
        (never_trained, "error ÷ turning alone"),
        (action_blind, "error ÷ turning alone: 1,"),
        (non_finite, "flow.bias is not finite"),
        (overflowing, "output is not finite"),
        (misshapen, "do not match this Qualia's network"),
        (truncated, "truncated"),
        (tampered, "altered"),
        (tampered_manifest, "altered"),
        (citing_missing_evidence, "000000000000 was never sealed"),
        (oversensitive, "normal steps that look faulty"),
        (from_a_newer_qualia, "newer Qualia"),
        (foreign, "no manifest"),
    ],
)
def test_a_broken_candidate_is_refused_with_the_reason_and_moves_nothing(home, make, reason):
    entry = round_for(home, make())
    assert entry.generation is None
    assert reason in entry.reason
    assert not (home.path / "models/current.json").exists()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [(lambda p: p.unlink(), "is missing"), (lambda p: p.write_bytes(b"x"), "has changed")],
)
def test_cited_evidence_must_still_be_what_was_sealed(home, damage, reason):
    damage(min(home.path.glob("evidence/*/*.mcap")))
    assert reason in round_for(home, candidate().to_bytes()).reason


def underpredicting():
    """It underestimates the effect of each motion."""
    return reweighted(lambda name, w: w * 0.7 if name.startswith("flow") else w).to_bytes()


def test_a_candidate_must_be_better_than_the_incumbent_and_no_worse(home):
    promote(home, underpredicting())
    assert round_for(home, candidate().to_bytes()).generation == 2
    twin = round_for(home, candidate(seed=9).to_bytes())
    assert (twin.generation, twin.incumbent) == (None, 2)
    assert twin.reason == "refused: better than the incumbent by: 0, and must be above 0"
    assert round_for(home, underpredicting()).generation is None


def test_too_little_evidence_trains_nothing_and_says_how_much_is_missing(tmp_path):
    home = Home(tmp_path)
    with pipeline_in(home) as pipeline:
        with pytest.raises(QualiaError, match="0 s of driving is sealed, and 60 s more"):
            pipeline.train()
        record(home, 20)
        with pytest.raises(QualiaError, match=r"1\d s of driving is sealed, and 4\d s more"):
            pipeline.train()
        assert not pipeline.registry.waiting()


def test_evidence_that_was_trained_on_is_not_new(home):
    with pipeline_in(home) as pipeline, pytest.raises(QualiaError, match=" 0 s of new driving"):
        pipeline.train(only_if_new=True)


def test_training_stops_at_its_deadline(home, monkeypatch):
    monkeypatch.setattr(pipeline_module, "time", SimpleNamespace(monotonic=count().__next__))
    short_deadline = Settings(learning=LearningSettings(min_driving_s=60, deadline_s=5))
    with (
        pipeline_in(home, short_deadline) as pipeline,
        pytest.raises(QualiaError, match="deadline"),
    ):
        pipeline.train()


def test_without_torch_nothing_is_trained_but_an_import_is_evaluated(home, monkeypatch):
    monkeypatch.setattr(pipeline_module, "can_train", lambda: False)
    with pipeline_in(home) as pipeline, pytest.raises(QualiaError, match="torch is not installed"):
        pipeline.train()
    assert round_for(home, candidate().to_bytes()).generation == 1


def test_one_pipeline_runs_at_a_time(home):
    with pipeline_in(home) as pipeline:
        assert pipeline.registry.overview().improving
        with pytest.raises(QualiaError, match="already"), pipeline_in(home):
            pass


def test_a_copy_of_the_evidence_keeps_its_hashes_on_a_workstation_and_counts_once(home, tmp_path):
    copy = shutil.copytree(home.path / "evidence/run-0", tmp_path / "copy")
    for where in (Home(tmp_path / "workstation"), home):
        with pipeline_in(where) as pipeline:
            pipeline.sources.seal_log(copy)
            found = sources.TrainingSources(pipeline.registry, SETTINGS, print)
            found.index_new(lambda *_: None)
            dataset, cited = found.load_dataset(lambda *_: None)
        assert set(cited) >= set(candidate().manifest.evidence)
        assert dataset.driving_s == pytest.approx(candidate().manifest.driving_s, abs=2)


def test_a_long_history_gives_the_newest_evidence_and_the_oldest(home, monkeypatch):
    monkeypatch.setattr(sources, "MAX_SOURCES", 2)
    with pipeline_in(home) as pipeline:
        _, cited = sources.TrainingSources(pipeline.registry, SETTINGS, print).load_dataset(
            lambda *_: None
        )
    every = candidate().manifest.evidence
    assert cited == [every[0], every[-1]]
    assert len(list(home.path.glob("models/datasets/*"))) == 2
