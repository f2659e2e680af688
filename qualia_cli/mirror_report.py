"""Tells what a pull did and what a mirror knows, and what to do about it."""

from contextlib import closing
from itertools import islice

from qualia_arena_recorder.mirror.folder import Mirror
from qualia_arena_recorder.mirror.pull import Pulled
from qualia_arena_recorder.mirror.state import Loss
from qualia_arena_recorder.mirror.verify import lost_on_robot, verify_mirror
from qualia_arena_recorder.store import EvidenceStore
from qualia_cli.options import print_line, print_warning

MAX_NAMED = 20  # by a pull. `verify` names them all


def print_pull(result: Pulled) -> None:
    state, path = result.state, result.home.path
    if result.is_newly_pinned:
        print_line(f"pinned the evidence key {state.key}; `qualia evidence key` prints the robot's")
    if not result.has_forked:
        size = f"{result.downloaded_bytes / 1e6:,.1f} MB"
        print_line(f"pulled {_segments(result.added)} ({size}) into {path}")
    if result.missed:
        print_line(f"{_segments(result.missed)} had expired on the robot before this pull")
    if not result.is_joined:
        print_warning(
            "all that led on from the last pull has expired, so a removal since then cannot be "
            "ruled out: pull more often"
        )
    with closing(EvidenceStore(result.home)) as store:
        mirror = Mirror(store)
        lost = (each for each in lost_on_robot(mirror) if not each.is_acknowledged)
        for each in islice(lost, MAX_NAMED):
            print_line(str(each))
        if next(lost, None):
            print_line(f"`qualia evidence verify --home {path}` names the rest")
        _print_advice(mirror)


def pull_as_json(result: Pulled) -> dict[str, object]:
    with closing(EvidenceStore(result.home)) as store:
        losses = [
            each._asdict() | {"loss": each.loss.value} for each in lost_on_robot(Mirror(store))
        ]
    return {
        "home": str(result.home.path),
        "key": result.state.key,
        "head": result.state.end.model_dump(),
        "added": result.added,
        "downloaded_bytes": result.downloaded_bytes,
        "missed": result.missed,
        "is_joined": result.is_joined,
        "losses": losses,
    }


def print_verification(store: EvidenceStore) -> bool:
    """Returns whether all is well, with the mirror and with its robot."""
    mirror, is_intact = Mirror(store), True
    state = mirror.state
    for problem in verify_mirror(mirror):
        is_intact = False
        print_line(problem)
    if is_intact:
        held = mirror.held_count()
        expired = (state.pulled & mirror.expired()).count
        print_line(
            f"{held} segments are as they were sealed; the robot has since expired {expired}"
        )
    else:
        print_line("a pull brings back what the robot still has: move a damaged file away first")
    for lost in lost_on_robot(mirror):
        print_line(str(lost))
    _print_advice(mirror)
    if state.is_complete:
        print_line(f"the robot was last asked at {state.pulled_at}")
    else:
        print_line("the last pull has not finished: the next one goes on from there")
    return is_intact and not state.unacknowledged


def _print_advice(mirror: Mirror) -> None:
    if mirror.state.unacknowledged:
        print_line(
            f"{_segments(mirror.state.unacknowledged.count)} did not stay as sealed on the robot: "
            "run `qualia evidence verify` there, and find out who or what changed its home. "
            "Then pull with --acknowledge, which keeps this on record and stops failing for it"
        )
    if Loss.REPLACED in mirror.state.losses:
        print_line(
            "this mirror keeps the old chain. The robot's new chain has a mirror of its own: "
            f"--home {mirror.fork.path}"
        )


def _segments(count: int) -> str:
    return f"{count:,} segment{'s' * (count != 1)}"
