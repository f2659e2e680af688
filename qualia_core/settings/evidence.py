"""Settings of the recorder."""

from pydantic import Field

from qualia_core.settings.names import TopicName
from qualia_core.strict_model import Strict

MIN_SEGMENTS, SEGMENTS_PER_MB = 1000, 2


class EvidenceSettings(Strict):
    segment_s: float = Field(
        default=60, ge=1, le=3600, description="A segment is sealed after this long."
    )
    segment_mb: float = Field(
        default=64, ge=0.1, le=2000, description="A segment is sealed at this size."
    )
    quota_mb: float = Field(
        default=4000, gt=0, description="Beyond this, the oldest unpinned segments are removed."
    )
    min_free_mb: float = Field(
        default=500, ge=0, description="With less free space than this, nothing is recorded."
    )
    incident_days: float = Field(
        default=30, ge=0, description="After this long, an incident's pin gives way to the quota."
    )
    thin_when_idle: bool = Field(
        default=True, description="Whether only samples are recorded while nothing happens."
    )
    runs_kept: int = Field(
        default=20, ge=1, description="How many runs keep their maps and working files."
    )
    topics: tuple[TopicName, ...] = Field(
        default=(), description="Topics to record beside the stack's own."
    )

    @property
    def max_segments(self) -> float:
        """Each has a receipt and a row beside its counted bytes, so tiny ones need a limit too."""
        return max(MIN_SEGMENTS, self.quota_mb * SEGMENTS_PER_MB)
