import json

import numpy as np
import pytest
from typer.testing import CliRunner

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_map, load_trajectory, save_map
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_sim.bench import Bench
from qualia_sim.world import World
from support.floor_plans import two_rooms


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "explore", *map(str, arguments)])


def test_a_run_repeats_for_its_seed_and_saves_the_map_and_the_truth(tmp_path):
    plan = two_rooms()
    save_map(tmp_path, plan)
    first = bench(tmp_path / "map.yaml", "--seed", 3, "--json", "--out", tmp_path / "out")
    assert first.exit_code == 0
    assert bench(tmp_path / "map.yaml", "--seed", 3, "--json").stdout == first.stdout

    result = json.loads(first.stdout)
    assert (result["outcome"], result["collisions"]) == ("completed", 0)
    assert result["coverage"] >= 0.98
    truth = load_trajectory(tmp_path / "out/truth.tum")
    estimate = load_trajectory(tmp_path / "out/trajectory.tum")
    assert [stamp for stamp, _ in truth] == [stamp for stamp, _ in estimate]
    assert (truth[0][1] @ estimate[-1][1]).distance_m(truth[-1][1]) < 0.05
    points = np.array([pose[:2] for _, pose in truth])
    assert (plan.at(points) == FREE).all()
    assert np.hypot(*np.diff(points, axis=0).T).sum() == pytest.approx(result["distance_m"], 0.01)
    assert (load_map(tmp_path / "out").cells == FREE).sum() * 0.05**2 == pytest.approx(31.4, 0.05)


def test_missions_run_one_after_another_each_with_its_own_time_limit():
    world = World(two_rooms(), 0, start=Pose2(1, 1, 0.5))
    loop = Bench(world, Settings(), BeliefRisk())
    assert loop.execute(MissionRequest(kind="goto", x=2, y=0), 1).reason == "not finished after 1 s"
    for goal in Pose2(1.5, 0), Pose2(1, 1):
        outcome = loop.execute(MissionRequest(kind="goto", x=goal.x, y=goal.y), 20)
        assert outcome.status == "completed"
        assert world.truth.distance_m(world.start @ goal) < 0.15


@pytest.mark.slow
def test_a_run_is_finished_with_every_disturbance(tmp_path):
    save_map(tmp_path, two_rooms())
    result = json.loads(bench(tmp_path / "map.yaml", "--seed", 7, "--unkind", "--json").stdout)
    assert (result["outcome"], result["collisions"]) == ("completed", 0)
    assert result["coverage"] >= 0.98


def test_a_folder_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    (tmp_path / "file").touch()
    error = bench("--out", tmp_path / "file/out").exception
    assert isinstance(error, QualiaError)
    assert "cannot write to" in str(error)
