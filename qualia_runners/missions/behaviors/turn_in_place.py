"""`turn_in_place`: rotate through an angle, which odometry measures."""

import math
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.measured import MeasuredBehavior

if TYPE_CHECKING:
    from qualia_runners.navigation.measured_move import MeasuredMove

MAX_ANGLE_RAD = 100.0


class TurnInPlaceRequest(BehaviorRequest):
    kind: Literal["turn_in_place"] = "turn_in_place"
    angle_rad: float = Field(ge=-MAX_ANGLE_RAD, le=MAX_ANGLE_RAD, strict=True)
    """Positive is to the left."""

    @property
    def title(self) -> str:
        return f"Turn {_in_words(self.angle_rad)}"


class TurnInPlace(MeasuredBehavior[TurnInPlaceRequest]):
    request_model = TurnInPlaceRequest

    def new_move(self) -> "MeasuredMove":
        from qualia_runners.navigation.measured_move import IN_PLACE, MeasuredMove

        return MeasuredMove(self.navigator, IN_PLACE, self.request.angle_rad)

    def describe(self, amount: float) -> str:
        return f"turned {_in_words(amount)}"


def _in_words(angle: float) -> str:
    return f"{abs(math.degrees(angle)):.0f}° {'right' if angle < 0 else 'left'}"
