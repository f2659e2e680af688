"""`drive_on_heading`: drive straight ahead or straight back, by a distance in odometry."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.measured import MeasuredBehavior

if TYPE_CHECKING:
    from qualia_runners.navigation.measured_move import MeasuredMove

MAX_DISTANCE_M, MAX_SPEED_MPS = 100.0, 10.0


class DriveOnHeadingRequest(BehaviorRequest):
    kind: Literal["drive_on_heading"] = "drive_on_heading"
    distance_m: float = Field(ge=-MAX_DISTANCE_M, le=MAX_DISTANCE_M, strict=True)
    """Negative is backwards."""
    speed_mps: float = Field(default=0.15, gt=0, le=MAX_SPEED_MPS, strict=True)
    """The robot's limits may lower it, and the base's dead band may raise it."""

    @property
    def title(self) -> str:
        return f"{'Back up' if self.distance_m < 0 else 'Drive ahead'} {abs(self.distance_m):.2f} m"


class DriveOnHeading(MeasuredBehavior[DriveOnHeadingRequest]):
    request_model = DriveOnHeadingRequest

    def new_move(self) -> "MeasuredMove":
        from qualia_runners.navigation.measured_move import STRAIGHT, MeasuredMove

        request = self.request
        return MeasuredMove(self.navigator, STRAIGHT, request.distance_m, request.speed_mps)

    def describe(self, amount: float) -> str:
        return f"{'backed up' if self.request.distance_m < 0 else 'drove'} {abs(amount):.2f} m"

    def distance_left_m(self) -> float:
        return abs(self.request.distance_m * (1 - self.progress))
