"""The trail and the guard's reasons over some minutes of evidence."""

import math
from collections.abc import Iterator
from contextlib import suppress

from qualia_agent.replay.extent import gaps_in
from qualia_agent.replay.recorded_robot import RecordedRobot
from qualia_agent.replay.views import GapView, GuardOutput, GuardSpan, Outline
from qualia_agent.schemas import Pose
from qualia_arena_recorder.audit import messages
from qualia_arena_recorder.sealed import Record, RunEvidence
from qualia_arena_recorder.segment_index import Gap
from qualia_core.geometry.pose import NS_PER_MS, Pose2
from qualia_ros import cdr, topics

STEP_M, MIN_STEP_MS, MAX_STEP_MS = 0.15, 100, 2000
SAME_SPAN_MS = 500  # a reason that comes back within this is one span


def outline_of(evidence: RunEvidence, from_ms: int, to_ms: int) -> Outline:
    from_ns, to_ns = from_ms * NS_PER_MS, to_ms * NS_PER_MS
    robot = RecordedRobot(evidence, from_ns, to_ns)
    reading = Reading(evidence, from_ns, to_ns, {topics.DRIVE_STATUS.name, *robot.pose_topics})
    trail: list[tuple[int, Pose2]] = []
    spans: list[GuardSpan] = []
    for record in reading:
        at_ms = record.time_ns // NS_PER_MS
        with suppress(*cdr.DECODE_ERRORS):
            if record.topic == topics.DRIVE_STATUS.name:
                _extend(spans, at_ms, *guard_reason(record))
            elif (found := robot.pose_in(record)) and _is_step(trail, at_ms, found[1]):
                trail.append((at_ms, found[1]))
    return Outline(
        from_ms=from_ms,
        to_ms=to_ms,
        trail=[(at_ms, pose_view(pose)) for at_ms, pose in trail],
        guard=spans,
        gaps=reading.gaps(),
    )


class Reading:
    """A time range's records, and afterwards its gaps, the segments that failed their hash too."""

    def __init__(self, evidence: RunEvidence, from_ns: int, to_ns: int, wanted: set[str]) -> None:
        self._range = from_ns, to_ns
        self._entries = list(evidence.index.between(from_ns, to_ns))
        self._items = evidence.read_segments(self._entries, from_ns, to_ns, wanted)
        self._failed: dict[str, Gap] = {}

    def __iter__(self) -> Iterator[Record]:
        for item in self._items:
            if isinstance(item, Gap):
                self._failed[item.name] = item
            else:
                yield item

    def gaps(self) -> list[GapView]:
        checked = (
            each if isinstance(each, Gap) else self._failed.get(each.path.name, each)
            for each in self._entries
        )
        return gaps_in(checked, *self._range)


def guard_reason(record: Record) -> tuple[str, str]:
    """The code and the sentence. A code that this version does not know is `unknown`."""
    state = messages.guard_state(record.schema, record.data)
    return state.code.name.lower() if state.code else state.reason and "unknown", state.reason


def guard_output(record: Record) -> GuardOutput:
    (code, reason), command = guard_reason(record), messages.guard_command(record.data)
    return GuardOutput(
        linear_mps=round(command.linear_mps, 3),
        angular_radps=round(command.angular_radps, 3),
        code=code,
        reason=reason,
        teleop=messages.guard_state(record.schema, record.data).teleop,
    )


def pose_view(pose: Pose2) -> Pose:
    return Pose(x=round(pose.x, 3), y=round(pose.y, 3), yaw=round(pose.yaw, 3))


def _is_step(trail: list[tuple[int, Pose2]], at_ms: int, pose: Pose2) -> bool:
    if not all(map(math.isfinite, pose)):
        return False
    if not trail or (waited_ms := at_ms - trail[-1][0]) >= MAX_STEP_MS:
        return True
    return waited_ms >= MIN_STEP_MS and pose.distance_m(trail[-1][1]) >= STEP_M


def _extend(spans: list[GuardSpan], at_ms: int, code: str, reason: str) -> None:
    if not code:
        return
    for span in spans[-1:-4:-1]:  # two or three reasons may take turns
        if span.code == code and at_ms - span.to_ms <= SAME_SPAN_MS:
            span.to_ms = at_ms
            return
    spans.append(GuardSpan(from_ms=at_ms, to_ms=at_ms, code=code, reason=reason))
