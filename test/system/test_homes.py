"""A simulation has a home of its own, and each command picks the right home."""

import errno
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from qualia_bringup.stack import Request, open_run
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.mapfiles import save_map
from qualia_core.state import flags
from qualia_core.state.home import Home
from support.floor_plans import floor


@pytest.fixture(params=["by default", "by QUALIA_HOME"])
def robot(request, tmp_path, monkeypatch, ros):
    """The real robot's home."""
    monkeypatch.setenv("XDG_CACHE_HOME", ros.get("XDG_CACHE_HOME") or f"{ros['HOME']}/.cache")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("QUALIA_HOME", raising=False)
    if request.param == "by default":
        return Home(tmp_path / ".qualia")
    monkeypatch.setenv("QUALIA_HOME", str(tmp_path / "data"))
    return Home(tmp_path / "data")


@contextmanager
def running(**options):
    """A run that holds its home, with no node started."""
    with open_run(Request(only="pose", **options), print) as stack:
        yield stack.run


def qualia(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def files_of(home):
    return {path for path in home.path.rglob("*") if "sim" not in path.relative_to(home.path).parts}


@pytest.mark.parametrize("options", [{"sim": True}, {"use_sim_time": True}])
def test_a_simulation_neither_releases_the_real_stop_nor_writes_in_its_home(robot, options):
    with running():
        qualia("stop")
    before = files_of(robot)
    with running(**options) as run:
        qualia("stop")
        assert not flags.ArmSwitch(run).read().may_move
        armed = qualia("arm")
        assert flags.ArmSwitch(run).read().may_move
    assert flags.stop_of(robot)
    assert files_of(robot) == before
    assert "armed the simulated robot" in armed


def test_a_replay_has_that_home_too_and_a_named_home_wins(robot, tmp_path):
    scans = [f"FLASER 181 {'2.0 ' * 181}0 0 0 0 0 0 {at_s} robot {at_s}\n" for at_s in range(1, 4)]
    (tmp_path / "still.clf").write_text("".join(scans))
    with running(play=tmp_path / "still.clf") as run:
        assert run.home.path == robot.path / "sim"
    with running(sim=True, home=robot.path) as run:
        assert run.home == robot
        assert "armed the simulated robot" in qualia("arm")


def test_with_both_running_stop_stops_both_and_other_commands_ask_which(robot):
    with running() as real, running(sim=True) as simulated:
        for words in ("arm", "mission resume", "mission goto 1 0", "zone remove stairs"):
            with pytest.raises(QualiaError, match="two stacks are running") as refusal:
                qualia(*words.split())
            assert f"--home {simulated.home.path}" in str(refusal.value)
        assert not flags.ArmSwitch(real).read().armed
        assert "armed the real robot" in qualia("arm", "--home", robot.path)

        qualia("stop")
        assert not flags.ArmSwitch(real).read().may_move
        assert not flags.ArmSwitch(simulated).read().may_move
        assert "released: it was stopped at" in qualia("arm", "--home", simulated.home.path)
        assert not flags.ArmSwitch(real).read().may_move


def test_a_disk_error_in_one_home_still_stops_the_other_stack(robot, monkeypatch):
    def stop(home, stop=flags.stop):
        if home == robot:
            raise OSError(errno.EIO, "Input/output error")
        return stop(home)

    monkeypatch.setattr(flags, "stop", stop)
    with running(), running(sim=True) as simulated:
        with pytest.raises(QualiaError, match="ONE STACK WAS NOT STOPPED"):
            qualia("stop")
        assert not flags.ArmSwitch(simulated).read().may_move


def test_with_none_running_stop_fails_but_applies_to_the_next_run(robot):
    with pytest.raises(QualiaError, match="NOTHING WAS STOPPED: there is no home"):
        qualia("stop")
    with running(sim=True):
        pass
    with pytest.raises(QualiaError, match="NOTHING WAS STOPPED: no stack is running"):
        qualia("stop")
    with running() as real, running(sim=True) as simulated:
        assert flags.stop_of(real.home)
        assert flags.stop_of(simulated.home)


def test_with_none_running_maps_are_the_last_runs_and_secrets_the_real_robots(robot):
    with running():
        save_map(robot.saved_maps / "depot", floor(3, 2))
    with running(sim=True) as demo:
        save_map(demo.home.saved_maps / "office", floor(3, 2))
    listed = qualia("map", "list")
    assert ("office" in listed, "depot" in listed) == (True, False)
    token, output = robot.token("admin"), qualia("token", "rotate", "admin")
    assert robot.token("admin") != token
    assert f"pass --home {demo.home.path}" in output

    with running(saved_map="office") as real:
        assert real.map_path == demo.home.saved_maps / "office/map.yaml"
    with running(saved_map="depot", sim=True) as demo:
        assert demo.map_path == robot.saved_maps / "depot/map.yaml"
    with (
        pytest.raises(QualiaError, match="no saved map"),
        running(saved_map="office", home=robot.path),
    ):
        pass
