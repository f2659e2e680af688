"""One search for the robot's pose. It may run on a thread, while tracking goes on."""

from dataclasses import dataclass, field
from threading import Event

from qualia_core.geometry.pose import Pose2
from qualia_runners.localization import global_search
from qualia_runners.localization.global_search import SAME_POSE, PoseHypothesis, pose_distance
from qualia_runners.localization.reference_map import ReferenceMap
from qualia_runners.localization.scan_window import PosedScan
from qualia_runners.localization.waking import Lead, Source, Waking
from qualia_runners.slam.slam import LostReason

NOISE = 1.5  # of a cost
RIVALS_WITHIN_M = 50.0  # the rest of a larger map is searched once the robot is under way


@dataclass(frozen=True, eq=False)
class Search:
    """Its results are poses at the last of `scans`."""

    reference: ReferenceMap
    waking: Waking
    scans: list[PosedScan]
    motion: Pose2
    """Since the robot woke."""
    current: Pose2 | None
    """None if the robot is lost."""
    lead: Lead | None
    cancelled: Event = field(default_factory=Event)

    def run(self) -> Lead | LostReason | None:
        """The robot's pose, or why it has none. None if nothing beats the current one."""
        if self.current:
            return self._better_than(self.current)
        return self._confirm(self.lead) if self.lead else self._find()

    def _better_than(self, current: Pose2) -> Lead | None:
        points = self.waking.points(self.scans)
        here = global_search.refine(self.reference, points, current)
        if here.score.cost <= global_search.MIN_MARGIN:
            return None
        found = global_search.search_everywhere(self.reference, points, self._is_wanted)
        if found and found[0].is_acceptable() and found[0].beats(here):
            return _lead(Source.SEARCH, found[0])
        return None

    def _confirm(self, lead: Lead) -> Lead | LostReason:
        """A guess stands unless the map has a better place for the scans."""
        if lead.hypothesis.score.cost <= NOISE:
            return lead
        points = self.waking.points(self.scans)
        found = global_search.search_everywhere(self.reference, points, self._is_wanted)
        if not any(self._refutes(rival, lead) for rival in found):
            return lead
        self.waking.on_refuted(lead)
        return self._find()

    def _refutes(self, rival: PoseHypothesis, lead: Lead) -> bool:
        """Against a stored scan, a rival counts only if it explains what has changed since."""
        if not rival.is_plausible() or pose_distance(rival.match.pose, lead.pose) < SAME_POSE:
            return False
        if not lead.view:
            return rival.fits_better_than(lead.hypothesis)
        own, other = (self.reference.score(lead.view, at) for at in (lead.pose, rival.match.pose))
        gain_then, gain_now = own.cost - other.cost, lead.hypothesis.score.cost - rival.score.cost
        return gain_now > NOISE and gain_now - gain_then > global_search.SMALL_MARGIN

    def _find(self) -> Lead | LostReason:
        points = self.waking.points(self.scans)
        nearby = self.waking.nearby(points, self.motion)
        everywhere = global_search.search_everywhere(
            self.reference, points, lambda _: not self.cancelled.is_set()
        )
        if not (found := global_search.best_distinct(nearby + everywhere)):
            return LostReason.NOT_FOUND
        best, *others = found
        is_guessed = any(pose_distance(best.match.pose, h.match.pose) < SAME_POSE for h in nearby)
        if not best.is_acceptable(is_guessed=is_guessed):
            return LostReason.NOT_FOUND
        is_unique = all(best.beats(other, is_guessed=is_guessed) for other in others)
        return _lead(Source.SEARCH, best) if is_unique else LostReason.AMBIGUOUS

    def _is_wanted(self, block: Pose2) -> bool:
        is_far = self.lead and self.lead.pose.distance_m(block) > RIVALS_WITHIN_M
        return not (is_far or self.cancelled.is_set())


def _lead(source: Source, hypothesis: PoseHypothesis) -> Lead:
    return Lead(source, hypothesis, hypothesis.match.pose)
