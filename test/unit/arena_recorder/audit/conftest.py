"""One recorded failure, of which each test gets its own copy."""

import shutil
from types import SimpleNamespace

import pytest

from qualia_core.state.home import Home
from support.recorded_run import recorded_run
from support.sealed_runs import (
    resealed,
    segments_of,
)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The wheels stall, and the patrol times out. Each segment holds 3 s."""
    folder = tmp_path_factory.mktemp("recorded")
    trial = recorded_run(folder, "stalled", limit_s=12.0)
    return trial, resealed(trial, folder / "short", segment_s=3)


@pytest.fixture
def failure(recorded, tmp_path):
    trial, original = recorded
    home, run_id = Home(shutil.copytree(original.path, tmp_path / "robot")), trial.stack.run.id
    return SimpleNamespace(
        home=home,
        run=trial.stack.run.model_copy(update={"home": home}),
        id=trial.mission_id,
        key=(run_id, trial.mission_id),
        fault_ns=trial.fault_ns,
        segments=segments_of(home, run_id),
    )
