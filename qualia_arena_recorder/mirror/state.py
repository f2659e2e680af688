"""What a mirror knows of its robot: the pinned key, the newest head, and what has been lost."""

from enum import Enum
from typing import Literal

from pydantic import BaseModel

from qualia_arena_recorder.mirror.protocol import ChainEnd
from qualia_arena_recorder.mirror.ranges import Ranges


class Loss(Enum):
    """What is wrong with a segment on the robot. Signed expiry is no loss."""

    REMOVED = "removed"
    REPLACED = "replaced"
    CHANGED = "changed"
    UNSIGNED = "unsigned"
    UNUSABLE = "unusable"
    UNCHAINED = "unchained"

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Loss.REMOVED: "removed from the robot, or cut short, with no signed expiry",
    Loss.REPLACED: "removed from the robot, which has since sealed others in its place",
    Loss.CHANGED: "changed on the robot after it was sealed",
    Loss.UNSIGNED: "its receipt on the robot was not signed by the robot",
    Loss.UNUSABLE: "its receipt has a name or a number that the mirror cannot take",
    Loss.UNCHAINED: "the robot's chain of receipts is broken before it",
}


class MirrorState(BaseModel):
    version: Literal[1] = 1
    key: str
    """The fingerprint of the only key that may answer a challenge."""
    end: ChainEnd = ChainEnd()
    """The newest that the robot has signed, whether or not the pull got that far."""
    pulled_at: str | None = None
    """When a pull last ran to its end, in RFC 3339."""
    is_complete: bool = False
    """Whether the last pull did."""
    pulled: Ranges = Ranges()
    """The segments whose files it has had, so that their removal from the mirror shows too."""
    losses: dict[Loss, Ranges] = {}
    acknowledged: Ranges = Ranges()

    @property
    def lost(self) -> Ranges:
        return Ranges(tuple(pair for each in self.losses.values() for pair in each.root))

    @property
    def unacknowledged(self) -> Ranges:
        return self.lost - self.acknowledged

    def loss_of(self, sequence: int) -> Loss | None:
        return next((loss for loss, lost in self.losses.items() if sequence in lost), None)

    def add_loss(self, loss: Loss, segments: Ranges) -> None:
        """It takes the place of any other that they had."""
        losses = {kind: lost - segments for kind, lost in self.losses.items()}
        losses[loss] = losses.get(loss, Ranges()) | segments
        self.losses = {kind: lost for kind, lost in losses.items() if lost}

    def heal(self, segments: Ranges) -> None:
        """Both sides have these whole again. That does not mend a break in the chain."""
        segments -= self.losses.get(Loss.UNCHAINED, Ranges())
        self.losses = {
            kind: left for kind, lost in self.losses.items() if (left := lost - segments)
        }
        self.acknowledged -= segments
