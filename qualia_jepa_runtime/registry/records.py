"""The registry's records. The HTTP routes and the ROS services send these as JSON."""

from typing import Literal

from pydantic import BaseModel

from qualia_braid.events import Event, PromotionAccepted, PromotionRolledBack
from qualia_jepa_runtime.model.checkpoint import Manifest

MOVE_KEY_PREFIX = "model/"


class Gate(BaseModel):
    name: str
    passed: bool
    figure: float | None = None
    wanted: str = ""
    detail: str = ""

    @property
    def finding(self) -> str:
        measured = "" if self.figure is None else f"{self.figure:.3g}, and must be {self.wanted}"
        return f"{self.name}: {measured or self.detail}"


class Round(BaseModel):
    """One run of the promotion gates on one candidate, against the incumbent generation."""

    number: int
    stamp_ns: int
    candidate: str
    incumbent: int
    gates: list[Gate]
    generation: int | None
    """The candidate's new generation, or None if it was refused."""
    reason: str

    @property
    def verdict(self) -> str:
        return f"promoted to generation {self.generation}" if self.generation else self.reason


class Generation(BaseModel):
    generation: int
    candidate: str
    promoted_ns: int
    approved_by: str
    rolled_back: str | None
    """The reason, or None if it was not rolled back."""
    approved_ns: int | None = None
    rolled_back_ns: int | None = None
    rolled_back_to: int | None = None
    """The generation that replaced it. 0 is no model."""
    rolled_back_by: str = ""
    """A name, `jepa_runtime` if the stack did it by itself, or empty if none was given."""


class Approval(BaseModel):
    generation: int
    stamp_ns: int
    by: str


class Pointer(BaseModel):
    """The generation to serve, and the move (promotion or rollback) that selected it."""

    version: Literal[1] = 1
    generation: int = 0
    candidate: str = ""
    approved_by: str = ""
    move: str = ""
    """Unique to the move, so that it is reported to the braid once. Empty before the first."""
    rolled_back: str | None = None
    """The reason, if the move was a rollback."""

    def report(self) -> tuple[Event, str]:
        """The braid event to send once this generation is served, and its deduplication key."""
        event: Event = PromotionAccepted(generation=self.generation)
        if self.rolled_back is not None or not self.move:
            reason = self.rolled_back or "the registry has no generation"
            event = PromotionRolledBack(generation=self.generation, reason=reason)
        return event, MOVE_KEY_PREFIX + self.move


class Overview(BaseModel):
    generation: int
    generations: list[Generation]
    rounds: list[Round]
    """The newest few."""
    waiting: list[str]
    """Candidates that have not been evaluated yet."""
    new_driving_s: float
    """Sealed driving that has been read, but not yet used for training."""
    improving: bool
    """A model is being trained or evaluated now."""
    requested: bool = False
    """An operator has asked for training, and it has not finished. It runs while at rest."""
    last_word: str = ""
    """The latest status message about training."""


class ModelDetails(BaseModel):
    """Everything that the registry has on one candidate."""

    candidate: str
    generation: Generation | None
    manifest: Manifest | None
    """None if the file cannot be read."""
    rounds: list[Round]
