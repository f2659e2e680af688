"""The mission plug-in: a `Behavior`, and the `BehaviorRequest` that holds its fields.

The broker and the agent import every kind, for its request. So keep a kind's module light, and
import anything large where it is used.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeVar

from pydantic import ConfigDict

from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import REST
from qualia_core.missions import MissionRequest, Outcome, Waypoint
from qualia_core.state.site import Site
from qualia_runners.navigation.interfaces import Moves

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator


class BehaviorRequest(MissionRequest):
    """The body of `POST /missions` for one kind. Declare `kind: Literal["name"] = "name"`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, populate_by_name=True)

    def as_stored(self) -> MissionRequest:
        """Its fields as plain JSON values, for the store and for messages."""
        return MissionRequest(**self.model_dump(mode="json", by_alias=True, round_trip=True))

    @property
    def title(self) -> str:
        """What the page and the terminal call the mission."""
        return self.kind.replace("_", " ").capitalize()

    @property
    def route(self) -> list[Waypoint]:
        """Where it will go, if that is known. An unknown place, or one in a zone, is refused."""
        return []

    @property
    def first_goals(self) -> list[Waypoint]:
        """If the map rules out all of these, the mission fails without displacing another."""
        return self.route[:1]

    @property
    def region(self) -> Region | None:
        """The part of the map that it works in."""
        return None

    def check_against(self, site: Site) -> None:
        """Raise `RefusedError` if it names something, other than a place, that the site lacks."""


Request = TypeVar("Request", bound=BehaviorRequest)


class Behavior(ABC, Generic[Request]):
    """One mission of one kind."""

    request_model: ClassVar[type[BehaviorRequest]]
    undocks_first: ClassVar[bool] = True
    """Whether a robot that is on a dock leaves it before `run` is called."""
    folder: Path | None = None
    """For what must outlast a node's restart or a trip to charge. Make it before you write there.
    It is removed when the mission ends."""
    charging: bool | None = None
    """Whether the charger has contact. None if no `battery_state` says."""
    is_holding = False

    def __init__(self, request: Request, navigator: "Navigator") -> None:
        self.request, self.navigator = request, navigator
        self.progress = 0.0
        """From 0 to 1."""
        self.leg = self.skipped = 0
        """Steps finished, and how many of those were skipped. Both survive a node's restart."""
        self.warnings: list[str] = []
        """Append to it, and the node logs the line."""

    @abstractmethod
    def run(self) -> Moves[Outcome]:
        """The mission, from `leg` on. It is called again after a pause or a change of zones."""

    def hold(self) -> Moves[NoReturn]:
        """Stand still while the broker does this leg's work. Then `run` is called from the next."""
        self.is_holding = True
        while True:
            yield REST

    def on_pose(self, sigma_m: float) -> None:
        """Called before each step, with the standard deviation of the robot's position."""

    def distance_left_m(self) -> float:
        """To the mission's last goal, for feedback; +inf if that is unknown."""
        return self.navigator.remaining_m


AnyBehavior = Behavior[Any]
