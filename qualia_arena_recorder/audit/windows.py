"""Cuts a long stretch of evidence into windows, so that an audit's memory has a bound."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from qualia_arena_recorder.segment_index import Gap, Problem, SealedSegment
from qualia_core.geometry.pose import NS_PER_S

WINDOW_NS = 60 * 60 * NS_PER_S
LONGEST_WINDOW_NS = 75 * 60 * NS_PER_S  # rather than a cut through a mission
Entry = SealedSegment | Gap


def windows_of(entries: Sequence[Entry], missions: Iterable[tuple[int, int]]) -> list[list[Entry]]:
    """Oldest first. `missions` are time ranges that are better not cut.

    They are counted back from the end, so that a failure has its whole lead-up in one. Each begins
    and ends with a segment that is not thinned: a parked month costs nothing.
    """
    edges = _edges(missions)
    windows: list[list[Entry]] = []
    between: list[Entry] = []
    end_ns = 0
    for entry in reversed(entries):
        if isinstance(entry, Gap) or entry.thinned:
            between.append(entry)
            continue
        is_in_mission = bisect_right(edges, entry.end_ns) % 2
        longest_ns = LONGEST_WINDOW_NS if is_in_mission else WINDOW_NS
        if windows and end_ns - entry.start_ns <= longest_ns:
            windows[-1] += [*between, entry]
        else:
            windows.append([entry])
            end_ns = entry.end_ns
        between = []
    return [window[::-1] for window in reversed(windows)]


def merged(gaps: Iterable[Gap]) -> list[Gap]:
    """In order. Segments that expired in a row become one gap; any other stays named by itself."""
    result: list[Gap] = []
    for gap in sorted(set(gaps), key=lambda gap: (_number(gap.name), gap.from_ns)):
        last = result[-1] if result else None
        is_next = last and _number(gap.name) == _number(last.last_name) + 1
        if last and is_next and gap.problem is last.problem is Problem.EXPIRED:
            longer = {"last_name": gap.last_name, "to_ns": gap.to_ns, "sha256": ""}
            result[-1] = last.model_copy(update=longer)
        else:
            result.append(gap)
    return result


def _number(name: str) -> int:
    return int(name.removesuffix(".mcap").rpartition("_")[2])


def _edges(ranges: Iterable[tuple[int, int]]) -> list[int]:
    """Of their union: a start, an end, a start and so on."""
    edges: list[int] = []
    for from_ns, to_ns in sorted(ranges):
        if edges and from_ns <= edges[-1]:
            edges[-1] = max(edges[-1], to_ns)
        else:
            edges += from_ns, to_ns
    return edges
