"""The base of the mission kinds that move by an amount in odometry."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from qualia_core.missions import Outcome
from qualia_runners.missions.behaviors.base import Behavior, Request
from qualia_runners.navigation.interfaces import Moves

if TYPE_CHECKING:
    from qualia_runners.navigation.measured_move import MeasuredMove

RESTARTED = Outcome(
    "failed", "the move was interrupted, and how far it had got is unknown", "restarted"
)


class MeasuredBehavior(Behavior[Request]):
    """`leg` is 1 once the robot has begun to move."""

    _move: "MeasuredMove | None" = None

    @abstractmethod
    def new_move(self) -> "MeasuredMove": ...

    @abstractmethod
    def describe(self, amount: float) -> str:
        """What the robot has done, if it has moved by this amount."""

    def run(self) -> Moves[Outcome]:
        if self.leg and not self._move:
            return RESTARTED
        move = self._move = self._move or self.new_move()
        moves, failure = move.run(), None
        while move.amount:
            try:
                command = next(moves)
            except StopIteration as end:
                failure = end.value
                break
            self.leg, self.progress = int(move.has_started), move.done / move.amount
            yield command
        if failure:
            return Outcome("failed", f"{self.describe(move.done)}: {failure.value}", failure)
        self.progress = 1.0
        return Outcome("completed", self.describe(move.done))
