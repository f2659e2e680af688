"""`explore`: map the building, or one area of it, until nothing is left unseen."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from qualia_core.geometry.polygons import Region
from qualia_core.missions import Outcome
from qualia_core.state.site import Outline
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.navigation.interfaces import Moves

if TYPE_CHECKING:
    from qualia_runners.exploration.explorer import Explorer


class ExploreRequest(BehaviorRequest):
    kind: Literal["explore"] = "explore"
    area: Outline | None = None

    @property
    def title(self) -> str:
        return "Explore an area" if self.area else "Explore"

    @property
    def region(self) -> Region | None:
        return Region([np.array(self.area)]) if self.area else None


class Explore(Behavior[ExploreRequest]):
    request_model = ExploreRequest

    @cached_property
    def explorer(self) -> "Explorer":
        from qualia_runners.exploration.explorer import Explorer  # it loads numba

        return Explorer(self.navigator, self.warnings.append)

    def run(self) -> Moves[Outcome]:
        return self.explorer.run()

    def on_pose(self, sigma_m: float) -> None:
        self.explorer.blacklist.on_pose(self.navigator.pose, sigma_m)
