import pytest
import typer

from qualia_bringup.stack import Request, open_run
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.settings import load_settings


def flags_of_each(command):
    for below in getattr(command, "commands", {}).values():
        yield from flags_of_each(below)
    yield {flag for option in command.params for flag in option.opts}


def test_every_command_that_takes_settings_takes_a_robot():
    taking = [flags for flags in flags_of_each(typer.main.get_command(app)) if "--config" in flags]
    assert len(taking) > 5
    assert all("--robot" in flags for flags in taking)


def test_a_run_takes_the_profile_and_then_the_settings_file(tmp_path):
    config = tmp_path / "slow.yaml"
    config.write_text("/**: {ros__parameters: {robot: {max_speed_mps: 0.1}}}")
    robot = Request(robot="jackal", config=config).settings().robot
    assert robot.footprint == load_settings(robot="jackal").robot.footprint != ()
    assert robot.max_speed_mps == 0.1
    with pytest.raises(QualiaError, match=r"no robot 'jakal'.*jackal"):
        Request(robot="jakal").settings()


@pytest.mark.parametrize(
    ("flags", "warned"),
    [
        ({}, True),
        ({"sim": True}, False),
        ({"robot": "turtlebot4"}, False),
        ({"parameters": {"robot.radius_m": 0.2}}, False),
    ],
)
def test_a_real_run_with_no_size_says_what_it_assumes(tmp_path, ros, flags, warned):
    logged = []
    with open_run(Request(home=tmp_path, only="drive", **flags), logged.append):
        assert any("a disc of 0.2 m radius" in line for line in logged) == warned
