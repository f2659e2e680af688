import pytest

from qualia_bringup.stack import Request, _plan_run

COMMANDS = {"docking.dock_command": "dock-it", "docking.undock_command": "undock-it"}


@pytest.mark.parametrize(("sim", "kept"), [(True, ("", "")), (False, ("dock-it", "undock-it"))])
def test_only_a_real_robot_runs_the_docking_commands(tmp_path, sim, kept):
    docking = _plan_run(
        Request(sim=sim, home=tmp_path, parameters=COMMANDS), print
    ).settings.docking
    assert (docking.dock_command, docking.undock_command) == kept
