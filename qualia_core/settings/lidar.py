"""Settings that say how to read the robot's sensors."""

from typing import Literal

from pydantic import Field, field_validator

from qualia_core.settings.section import Section


class Lidar(Section):
    clear_range_m: float = Field(default=3.0, ge=0, le=30)
    """How far a beam that met nothing (+inf, or past `range_max`) is trusted to be clear."""
    stamp_offset_s: float = Field(default=0.0, ge=-0.5, le=0.5)
    """When the sweep began, counted from the scan's stamp. An LD19 at 10 Hz needs -0.1."""
    sweep: Literal["auto", "forward", "reversed", "instant"] = "auto"
    """The order in which the beams were taken, against the order in which they are listed."""
    blind_sectors_deg: tuple[float, ...] = ()
    """Bearings to ignore: from, to, from, to, … anticlockwise, with 0 ahead of the base."""

    @field_validator("blind_sectors_deg")
    @classmethod
    def _paired(cls, edges: tuple[float, ...]) -> tuple[float, ...]:
        if len(edges) % 2:
            raise ValueError("each sector needs a start and an end, such as [135.0, 225.0]")
        if any(
            (end - start) % 360 == 0 for start, end in zip(edges[::2], edges[1::2], strict=True)
        ):
            raise ValueError("a sector must be more than nothing and less than a full turn")
        return edges
