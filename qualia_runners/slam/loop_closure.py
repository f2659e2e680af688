"""Recognises places: ties the newest view to keyframes that the tracker has forgotten."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.scan_matching.covariance import PoseWithCovariance, add_noise_floor
from qualia_runners.scan_matching.icp import FIRM_POINTS, Match
from qualia_runners.scan_matching.point_cloud import Cloud
from qualia_runners.slam.loop_verification import (
    SIGMAS,
    WIDEST_WINDOW_M,
    LoopQuery,
    best_supporting_keyframe,
    verify_loop,
)
from qualia_runners.slam.pose_graph import Ids, PoseGraph

REACH_M = 3.0  # a keyframe this near probably saw the same walls
CONTEXT_M = 8.0
ICP_BASIN_M = 0.3
LOOP_HOPS = 30  # a tie across more edges than this closes a loop
SUBMAP, LARGEST_SUBMAP = 21, 150
TIE_FRACTION = 0.55
SEARCH_EVERY = 3  # views
MATCH_FLOOR = np.diag([0.01, 0.01, 0.002]) ** 2
SEARCH_FLOOR = np.diag([0.03, 0.03, 0.005]) ** 2


@dataclass(frozen=True, eq=False)
class LoopConstraint:
    """The newest view, matched to the surfaces around an old keyframe."""

    keyframe: int
    measured: Pose2
    """Seen from the keyframe."""
    information: Floats
    fused: PoseWithCovariance
    """The match, joined with where the graph expected the view to be."""
    hops: int
    expected: bool
    """Whether the graph was already sure of this, to within ICP's reach."""


@dataclass(frozen=True, eq=False)
class _Candidates:
    """Old keyframes around the base, and how sure the graph is of where each lies from it."""

    base: Pose2
    keyframes: Ids
    gaps_m: Floats
    doubts: Floats
    sigmas_m: Floats
    hops: Ids


class LoopCloser:
    def __init__(self, graph: PoseGraph) -> None:
        self._graph = graph
        self._views_to_search = 0
        self._unconfirmed: Pose2 | None = None

    def ties(
        self,
        anchor: int,
        here: PoseWithCovariance,
        cloud: Cloud,
        surroundings: LoopQuery,
        recent: Collection[int],
    ) -> list[LoopConstraint]:
        """Ties for a view at `here` from `anchor`: one close by in the graph, then one far off."""
        self._views_to_search -= 1
        searching = self._views_to_search <= 0
        old = self._candidates(
            anchor, here, WIDEST_WINDOW_M + CONTEXT_M if searching else REACH_M, recent
        )
        facing_away = 1 - np.cos(self._graph.poses[old.keyframes, 2] - old.base.yaw)
        sure = SIGMAS * old.sigmas_m < ICP_BASIN_M
        plausible = old.gaps_m < REACH_M + np.where(sure, 0, SIGMAS * old.sigmas_m)
        far = old.hops > LOOP_HOPS
        picks = [
            int(np.where(group, old.gaps_m + facing_away, np.inf).argmin())
            for group in (plausible & ~far, plausible & far)
            if group.any()
        ]
        ties = [self._matched(old, pick, cloud, recent) for pick in picks]
        # What plain matching left open: a loop that it did not close, or a place along a corridor.
        unsettled = [
            slot
            for slot, pick in enumerate(picks)
            if not sure[pick] or (far[pick] and not ties[slot])
        ]
        if unsettled and searching:
            self._views_to_search = SEARCH_EVERY
            slot = unsettled[-1]
            ties[slot] = self._searched(old, picks[slot], surroundings) or ties[slot]
        return [tie for tie in ties if tie]

    def tie_across(self, keyframe: int, first_on_this_side: int) -> LoopConstraint | None:
        """A tie from a keyframe just short of a closed loop to the older ones on its far side."""
        newer = range(first_on_this_side, len(self._graph))
        old = self._candidates(keyframe, PoseWithCovariance.exactly(Pose2()), REACH_M, newer)
        if not len(old.keyframes):
            return None
        return self._matched(old, int(old.gaps_m.argmin()), self._graph.clouds[keyframe], newer)

    def _candidates(
        self, anchor: int, here: PoseWithCovariance, radius_m: float, recent: Collection[int]
    ) -> _Candidates:
        graph = self._graph
        base = graph.pose(anchor) @ here.pose
        keyframes, gaps_m = graph.within(base, radius_m, recent)
        doubts, hops = graph.doubts(anchor, here, keyframes)
        sigmas_m = np.sqrt(doubts[:, 0, 0] + doubts[:, 1, 1])
        return _Candidates(base, keyframes, gaps_m, doubts, sigmas_m, hops)

    def _matched(
        self, old: _Candidates, pick: int, cloud: Cloud, recent: Collection[int]
    ) -> LoopConstraint | None:
        """ICP from where the graph says, heeded only in the directions where that is close."""
        variances, axes = np.linalg.eigh(old.doubts[pick, :2, :2])
        beyond_basin = SIGMAS**2 * variances > ICP_BASIN_M**2
        if beyond_basin[0] or old.gaps_m[pick] > REACH_M:
            return None
        submap = self._graph.around(int(old.keyframes[pick]), SUBMAP, SUBMAP, without=recent)
        surfels, floor = self._graph.surfels(submap), MATCH_FLOOR.copy()
        if beyond_basin[1]:
            floor[:2, :2] += 1e4 * np.outer(axes[:, 1], axes[:, 1])
        match = surfels.match(cloud, old.base)
        surprising = match.pose.distance_m(old.base) > 0.02 + 2 * old.sigmas_m[pick]
        if surprising and match.firmness < FIRM_POINTS:
            match = surfels.match(cloud, old.base, fewest_points=math.inf)
        return self._tie(old, pick, match, floor) if match.fraction >= TIE_FRACTION else None

    def _searched(
        self, old: _Candidates, pick: int, surroundings: LoopQuery
    ) -> LoopConstraint | None:
        """Search all that the doubt allows, and believe an answer when it comes twice running."""
        reach_m = SIGMAS * old.sigmas_m[pick] + CONTEXT_M
        # Keyframes that the base is much surer of lie on its own side of the loop.
        across = np.flatnonzero((old.gaps_m < reach_m) & (old.sigmas_m > old.sigmas_m[pick] / 2))
        if old.hops[pick] > LOOP_HOPS and old.sigmas_m[pick] < 1:  # too sure to tell by doubt alone
            across = across[old.hops[across] > LOOP_HOPS]
        across = across[:: 1 + len(across) // LARGEST_SUBMAP]
        guess = PoseWithCovariance(old.base, old.doubts[pick])
        match = verify_loop(self._graph, old.keyframes[across], surroundings, guess)

        map_from_track, self._unconfirmed = self._unconfirmed, None
        if match is None:
            return None
        if (
            map_from_track is None
            or (map_from_track @ surroundings.pose).distance_m(match.pose) > ICP_BASIN_M
        ):
            self._unconfirmed = match.pose @ surroundings.pose.inverse()
            return None
        witness = best_supporting_keyframe(
            self._graph, old.keyframes[across], surroundings, match.pose
        )
        return self._tie(old, int(across[witness]), match, SEARCH_FLOOR)

    def _tie(self, old: _Candidates, pick: int, match: Match, floor: Floats) -> LoopConstraint:
        keyframe = int(old.keyframes[pick])
        keyframe_from_map = self._graph.pose(keyframe).inverse()
        measured, information = (
            keyframe_from_map @ match.pose,
            add_noise_floor(match.information, floor),
        )
        expected = PoseWithCovariance(keyframe_from_map @ old.base, old.doubts[pick])
        fused = expected.fused(measured, information)
        sure = bool(SIGMAS * old.sigmas_m[pick] < ICP_BASIN_M)
        return LoopConstraint(keyframe, measured, information, fused, int(old.hops[pick]), sure)
