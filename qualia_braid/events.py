"""What strands report. On the wire, an event is a flat JSON object tagged by `event`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.storage.files import explain

MAX_ID_LENGTH = 256
Id = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
Generation = Annotated[int, Field(ge=0, lt=2**64)]


class MalformedEventError(QualiaError):
    pass


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    event: Id


class MissionOpened(Event):
    event: Literal["mission_opened"] = "mission_opened"
    mission_id: Id


class MissionClosed(Event):
    event: Literal["mission_closed"] = "mission_closed"
    mission_id: Id
    outcome: Id


class EvidenceSealed(Event):
    event: Literal["evidence_sealed"] = "evidence_sealed"
    sha256: Id


class PromotionAccepted(Event):
    event: Literal["promotion_accepted"] = "promotion_accepted"
    generation: Generation


class PromotionRolledBack(Event):
    event: Literal["promotion_rolled_back"] = "promotion_rolled_back"
    generation: Generation
    reason: str


class Quarantined(Event):
    event: Literal["quarantined"] = "quarantined"
    path: str
    reason: str


class Unknown(Event):
    """Any other tag, perhaps from a newer strand. It is accepted, and changes no state."""


_BY_TAG = {
    kind.model_fields["event"].default: kind
    for kind in Event.__subclasses__()
    if kind is not Unknown
}


def parse_event(text: bytes | str) -> Event:
    """Read an event's JSON, ignoring extra fields."""
    tag = "event"
    try:
        tag = Event.model_validate_json(text).event
        return _BY_TAG.get(tag, Unknown).model_validate_json(text)
    except ValidationError as error:
        raise MalformedEventError(f"malformed {tag}: {explain(error)}") from error
