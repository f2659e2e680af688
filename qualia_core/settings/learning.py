"""Settings for when and how long the robot trains its world model."""

from pydantic import Field

from qualia_core.settings.section import Section


class LearningSettings(Section):
    automatic: bool = True
    """Whether the `registry` node trains by itself. It always evaluates imported models."""
    min_driving_s: float = Field(default=180, ge=30, le=3600)
    """How much sealed driving a first model needs, and how much more each later one."""
    iterations: int = Field(default=2500, ge=100, le=100_000)
    deadline_s: float = Field(default=1800, ge=1, le=86_400)
