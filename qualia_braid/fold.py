"""The braid: the one state that every strand's events fold into."""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel

from qualia_braid.events import (
    Event,
    MissionClosed,
    MissionOpened,
    PromotionAccepted,
    PromotionRolledBack,
    Quarantined,
)


class BraidView(BaseModel):
    """The state as `GET /braid` shows it. Stamps are Unix nanoseconds."""

    schema_version: Literal["qualia.braid-state.v1"] = "qualia.braid-state.v1"
    generation: int
    session_id: str
    open_missions: int
    last_promotion_ns: int
    last_quarantine_ns: int | None


@dataclass(frozen=True)
class BraidState:
    session_id: str
    generation: int = 0
    open_mission_ids: frozenset[str] = frozenset()
    last_promotion_ns: int = 0
    last_quarantine_ns: int | None = None

    def view(self) -> BraidView:
        return BraidView(
            generation=self.generation,
            session_id=self.session_id,
            open_missions=len(self.open_mission_ids),
            last_promotion_ns=self.last_promotion_ns,
            last_quarantine_ns=self.last_quarantine_ns,
        )


def observe(state: BraidState, event: Event, now_ns: int) -> BraidState:
    """The state after an event. A pure function, and the only state transition."""
    match event:
        case MissionOpened(mission_id=mission_id):
            return replace(state, open_mission_ids=state.open_mission_ids | {mission_id})
        case MissionClosed(mission_id=mission_id):
            return replace(state, open_mission_ids=state.open_mission_ids - {mission_id})
        case PromotionAccepted(generation=generation):
            return replace(state, generation=generation, last_promotion_ns=now_ns)
        case PromotionRolledBack(generation=generation):
            return replace(state, generation=generation)
        case Quarantined():
            return replace(state, last_quarantine_ns=now_ns)
    return state
