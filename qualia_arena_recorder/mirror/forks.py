"""Whether the robot's chain still holds the mirror's, or has left it.

Each receipt holds the digest of the one before, so two chains that agree at a number agree at all
those before it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from qualia_arena_recorder.expiries import Link
from qualia_arena_recorder.mirror.folder import Mirror
from qualia_arena_recorder.mirror.protocol import Row
from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.mirror.robot import Proof, RobotClient
from qualia_arena_recorder.mirror.state import Loss
from qualia_arena_recorder.receipts import Keys


class Comparison(NamedTuple):
    replaced: Ranges
    """The mirror's numbers that the robot has used again."""
    is_certain: bool = True
    """False if all that could tell has expired on the robot."""


def compare_chains(mirror: Mirror, robot: RobotClient, proof: Proof) -> Comparison:
    """While they agree, this costs one request."""
    end, keys = proof.head.end, mirror.store.keys
    signed = {end.sequence: end.digest}
    for link in filter(None, map(mirror.store.expiries.link_in, proof.expired)):
        signed = {link.first - 1: link.previous, link.last: link.digest} | signed

    def agrees_at(sequence: int) -> bool | None:
        theirs = signed.get(sequence)
        if theirs is None:
            points = _digests(robot.rows(Ranges.span(sequence, sequence + 1)), keys)
            theirs = next((digest for at, digest in points if at == sequence), None)
        ours = mirror.digest_at(sequence)
        return None if theirs is None or ours is None else theirs == ours

    newest = max(mirror.state.end.sequence, mirror.last_sequence)
    shared = min(newest, end.sequence)
    known = mirror.state.losses.get(Loss.REPLACED, Ranges())
    if known and shared < known.root[0][0]:  # cut back further still, which tells nothing new
        return Comparison(known)
    if not shared or agrees_at(shared):
        return Comparison(Ranges())
    if known:
        return Comparison(known)

    def differ(points: Iterator[tuple[int, str]]) -> Iterator[int]:
        for sequence, theirs in points:
            if 0 < sequence <= shared and mirror.digest_at(sequence) not in (None, theirs):
                yield sequence

    rows = robot.rows(Ranges.span(1, min(shared + 1, end.sequence)))
    firsts = [*differ(iter(signed.items())), next(differ(_digests(rows, keys)), newest + 1)]
    replaced = Ranges.span(min(firsts), newest)
    return Comparison(replaced, is_certain=bool(replaced))


def is_signed(row: Row, keys: Keys) -> bool:
    """Whether it holds the robot's receipt for that number."""
    with suppress(ValueError):
        receipt = row.receipt
        is_valid = keys.verify_signature(receipt.body, receipt.signature)
        return is_valid and receipt.seal.sequence == row.sequence
    return False


def _digests(rows: Iterator[Row], keys: Keys) -> Iterator[tuple[int, str]]:
    for row in rows:
        if is_signed(row, keys):
            link = Link.of(row.receipt)
            yield from ((link.first - 1, link.previous), (link.last, link.digest))
