"""A user's own kind may have the name of `dock`, `undock` or `cover`."""

from typing import Literal

import pytest

from qualia_core.errors import QualiaError
from qualia_core.missions import MissionRequest, Outcome
from qualia_core.settings import Settings
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.missions.kinds import MissionKinds
from support.broker_rig import BrokerRig


class DockRequest(BehaviorRequest):
    kind: Literal["dock"] = "dock"
    bay: int


class Dock(Behavior[DockRequest]):
    request_model = DockRequest

    def run(self):
        return Outcome("completed", "")


class SecondDock(Dock):
    pass


def own(*names):
    return {"behaviors": [f"{__name__}.{name}" for name in names]}


def test_it_takes_the_name_and_a_low_battery_then_sends_the_robot_home(tmp_path):
    rig = BrokerRig(tmp_path, missions=own("Dock"))
    assert rig.broker.kinds.validate(MissionRequest(kind="dock", bay=2)).bay == 2
    assert rig.run(30, charge=0.1) == ["return_home running"]


def test_two_kinds_from_the_settings_cannot_share_it():
    with pytest.raises(QualiaError, match="repeats the kind 'dock'"):
        MissionKinds(Settings(missions=own("Dock", "SecondDock")))
