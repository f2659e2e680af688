"""`cover`: sweep the floor, or one area of it, with a tool."""

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from qualia_core.geometry.polygons import Region
from qualia_core.missions import Outcome
from qualia_core.state.site import Outline
from qualia_runners.coverage.limits import MAX_EXTENT_M2, MAX_WIDTH_M, MIN_WIDTH_M
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.navigation.interfaces import Moves

if TYPE_CHECKING:
    from qualia_runners.coverage.record import SweepRecord
    from qualia_runners.coverage.sweeper import Sweeper


def _small_enough(corners: list[tuple[float, float]]) -> list[tuple[float, float]]:
    width_m, height_m = np.ptp(corners, axis=0)
    if width_m * height_m > MAX_EXTENT_M2:
        size = f"{width_m:.0f} × {height_m:.0f} m"
        raise ValueError(f"it spans {size}, and the limit is {MAX_EXTENT_M2:,} m²")
    return corners


class CoverRequest(BehaviorRequest):
    kind: Literal["cover"] = "cover"
    width_m: float | None = Field(default=None, ge=MIN_WIDTH_M, le=MAX_WIDTH_M, strict=True)
    """Of the tool. The robot's own, if it is left out."""
    area: Annotated[Outline, AfterValidator(_small_enough)] | None = None

    @property
    def title(self) -> str:
        return "Cover an area" if self.area else "Cover the floor"

    @property
    def region(self) -> Region | None:
        return Region([np.array(self.area)]) if self.area else None


class Cover(Behavior[CoverRequest]):
    request_model = CoverRequest
    _sweeper: "Sweeper | None" = None

    @property
    def record(self) -> "SweepRecord | None":
        """None until the floor has been surveyed."""
        return self._sweeper.record if self._sweeper else None

    def run(self) -> Moves[Outcome]:
        from qualia_runners.coverage.sweeper import Sweeper  # it loads numba

        width_m = self.request.width_m or max(self.navigator.footprint.width_m, MIN_WIDTH_M)
        sweeper = self._sweeper or Sweeper(
            self.navigator, width_m, self.folder, self.warnings.append
        )
        self._sweeper = sweeper
        return sweeper.run()

    def on_pose(self, sigma_m: float) -> None:
        if self._sweeper:
            self._sweeper.on_pose()
        if record := self.record:
            self.progress = record.share
