"""`undock`: leave the dock that the robot is on, and stop in front of it."""

from typing import Literal

from qualia_core.missions import Outcome
from qualia_runners.docking.undocking import undock
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.navigation.interfaces import Moves


class UndockRequest(BehaviorRequest):
    kind: Literal["undock"] = "undock"


class Undock(Behavior[UndockRequest]):
    request_model, undocks_first = UndockRequest, False

    def run(self) -> Moves[Outcome]:
        outcome = (yield from undock(self.navigator)) or Outcome("completed", "not on a dock")
        self.progress = float(outcome.status == "completed")
        return outcome
