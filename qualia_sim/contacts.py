"""Counts contacts between the robot and people, by who caused them."""

from collections import deque

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_sim.body import Body
from qualia_sim.people import People

RELEASE_M = 0.03  # a contact lasts until the gap is this wide
REACTION_TICKS = 16  # 0.8 s, in which the robot should see someone and stop


class PeopleContacts:
    """A contact is the robot's doing if it would have come even had the person stood still."""

    def __init__(self, body: Body) -> None:
        self.driven_into = self.walked_into = 0
        self._body = body
        self._recent: deque[tuple[Pose2, Floats, list[int]]] = deque(maxlen=REACTION_TICKS + 1)

    def update(self, robot: Pose2, people: People) -> None:
        """Call once a tick."""
        self._recent.append((robot, people.discs, people.owners))
        gaps_m = self._body.gaps_to_discs_m(robot, people.discs)
        near = {people.owners[i] for i in np.flatnonzero(gaps_m < RELEASE_M)}
        touched = {people.owners[i] for i in np.flatnonzero(gaps_m <= 0)}
        for person in touched - people.touching:
            if self._drove_into(person):
                self.driven_into += 1
            else:
                self.walked_into += 1
        people.touching = (people.touching & near) | touched

    def _drove_into(self, person: int) -> bool:
        """Whether the robot has since moved onto the floor where they stood a moment ago."""
        _, discs, owners = self._recent[0]
        stood = discs[np.equal(owners, person)]
        on = [(self._body.gaps_to_discs_m(pose, stood) <= 0).any() for pose, _, _ in self._recent]
        return any(on) and not on[0]
