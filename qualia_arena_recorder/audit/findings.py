"""What an audit reports beside the cause: drift, and findings that last from audit to audit."""

import hashlib
import json
from datetime import date
from enum import Enum

from pydantic import BaseModel

from qualia_arena_recorder.audit.claims import Citation, Claim, Stage

ID_DIGITS = 10


class Reference(Enum):
    """What the audited driving is compared with."""

    GOOD_RUNS = "good_runs"
    TRAINING_DATA = "training_data"

    @property
    def noun(self) -> str:
        is_own = self is Reference.GOOD_RUNS
        return "this robot's good runs" if is_own else "the active model's training data"


class Trend(Enum):
    WORSE = "worse"
    UNSURE = "unsure"
    """It may be worse, but not by enough, or not for long enough, to tell."""
    STEADY = "steady"
    BETTER = "better"


class Drift(Claim, frozen=True):
    """One signal against one reference. Only `Trend.WORSE` is a finding."""

    signal: str
    stage: Stage
    reference: Reference
    trend: Trend
    kl_nats: float
    """KL(audited ‖ reference)."""
    mean: float
    reference_mean: float
    driving_s: float
    reference_driving_s: float


class Kind(Enum):
    CAUSE = "cause"
    DRIFT = "drift"
    EVIDENCE = "evidence"


class State(Enum):
    OPEN = "open"
    DEFERRED = "deferred"
    GONE = "gone"


class Place(BaseModel, frozen=True):
    map: str
    """The name of the map that the run was given. Empty if it built its own."""
    x: float
    y: float


class Deferral(BaseModel, frozen=True):
    reason: str
    revisit: date


class Finding(BaseModel, frozen=True):
    id: str
    kind: Kind
    stage: Stage | None
    """None for unusable evidence."""
    symptom: str
    subject: str
    """The node, topic or run that it is about, if the symptom has one."""
    place: Place | None
    """Only for trouble that belongs to a place."""
    text: str
    """As of the last time that it was seen, like the citations."""
    citations: tuple[Citation, ...]
    """Only those that resolve. There are none only if `uncited` says why."""
    uncited: str = ""
    first_seen_ns: int
    last_seen_ns: int
    count: int
    state: State
    deferral: Deferral | None = None
    """It stays after its date, when the finding is open again."""
    seen_here: bool = False
    """Whether the audited evidence shows it."""


class Review(BaseModel, frozen=True):
    drifts: tuple[Drift, ...] = ()
    findings: tuple[Finding, ...] = ()
    """Those that this evidence shows, those that it closed, and all others that are not gone."""
    notes: tuple[str, ...] = ()
    """What could not be compared, read or stored, and why. These claim nothing about the robot."""


def finding_id(*identity: str | int) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:ID_DIGITS]
