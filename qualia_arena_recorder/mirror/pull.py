"""Brings a mirror up to date with its robot, and notes what the robot should have and has not."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from qualia_arena_recorder.mirror.folder import (
    Mirror,
    check_is_no_home,
    is_whole,
    locked_for_pull,
    open_mirror,
)
from qualia_arena_recorder.mirror.forks import compare_chains, is_signed
from qualia_arena_recorder.mirror.protocol import Row
from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.mirror.robot import Download, Proof, RobotClient
from qualia_arena_recorder.mirror.state import Loss, MirrorState
from qualia_arena_recorder.receipts import Receipt, expiry_text
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.database import DISK_ERRORS

SPARE_BYTES = 20_000_000  # of the disk, for the catalog and the receipts


@dataclass(frozen=True)
class PullOptions:
    key: str = ""
    """The fingerprint of the key to require, and to pin in place of any other."""
    acknowledge: bool = False
    on_progress: Callable[[float], None] = lambda _: None


@dataclass
class Pulled:
    """What a pull did to one mirror."""

    home: Home
    state: MirrorState
    is_newly_pinned: bool
    has_forked: bool = False
    added: int = 0
    downloaded_bytes: int = 0
    missed: int = 0
    """Segments that expired on the robot before they could be pulled."""
    is_joined: bool = True
    """False if what is new could not be chained to what the mirror had."""


def pull(robot: RobotClient, home: Home, options: PullOptions) -> list[Pulled]:
    """One result for the mirror, and one for each fork that the robot has led on to."""
    check_is_no_home(home)
    if not home.is_mirror():  # nothing is made for a robot that cannot prove its key
        _check_key(robot.challenge(), options.key, home)
    try:
        return _pull_into(robot, home, options, ())
    except DISK_ERRORS as error:
        raise QualiaError(
            f"cannot write the mirror in {home.path}: {error}. The next pull goes on from here"
        ) from error


def _pull_into(
    robot: RobotClient, home: Home, options: PullOptions, earlier: Sequence[Home]
) -> list[Pulled]:
    with locked_for_pull(home):
        proof, is_new = robot.challenge(), not home.is_mirror()
        _check_key(proof, options.key, home)
        with open_mirror(home, proof.fingerprint) as mirror:
            state = mirror.state
            _check_key(proof, options.key or state.key, home, is_pinned=not options.key)
            result = Pulled(home, state, is_newly_pinned=is_new or state.key != proof.fingerprint)
            state.key = proof.fingerprint
            mirror.save()
            mirror.store.keys.add([proof.key, *proof.head.keys])
            if mirror.last_sequence < state.pulled.last:
                mirror.store.adopt_receipts()
            replaced, result.is_joined = compare_chains(mirror, robot, proof)
            if replaced:
                result.has_forked = True
                state.add_loss(Loss.REPLACED, replaced)
            else:
                _Pull(mirror, robot, proof, options, earlier, result).run()
            if options.acknowledge:
                state.acknowledged = state.lost
            state.pulled_at = datetime.now(timezone.utc).isoformat(timespec="seconds")
            state.is_complete = True
            mirror.save()
        if not replaced:
            return [result]
        check_is_no_home(mirror.fork)
        options = PullOptions(proof.fingerprint, options.acknowledge, options.on_progress)
        return [result, *_pull_into(robot, mirror.fork, options, (*earlier, home))]


def _check_key(proof: Proof, required: str, home: Home, *, is_pinned: bool = False) -> None:
    if required in ("", proof.fingerprint):
        return
    if not is_pinned:
        raise QualiaError(f"the robot's evidence key is {proof.fingerprint}, not the one in --key")
    raise QualiaError(
        f"this is not the evidence key that {home.path} has pinned, so nothing was pulled. "
        "For another robot, pass another --home. If this robot's key was replaced, run "
        "`qualia evidence key` on the robot itself, and pass what it prints as --key"
    )


class _Pull:
    """One pass over the robot's catalog, for a chain that continues the mirror's."""

    def __init__(
        self,
        mirror: Mirror,
        robot: RobotClient,
        proof: Proof,
        options: PullOptions,
        earlier: Sequence[Home],
        result: Pulled,
    ) -> None:
        self._mirror, self._robot, self._proof, self._result = mirror, robot, proof, result
        self._on_progress, self._earlier = options.on_progress, earlier
        self._state, self._keys = mirror.state, mirror.store.keys
        self._added: list[int] = []
        self._expired: list[int] = []
        self._losses: defaultdict[Loss, list[int]] = defaultdict(list)
        self._to_copy = 1

    def run(self) -> None:
        mirror, state, head = self._mirror, self._state, self._proof.head
        if head.end.sequence >= state.end.sequence:
            state.end = head.end
        state.is_complete = False
        mirror.save()
        mirror.store.expiries.keep(self._proof.expired)
        chain, held = Ranges.span(1, head.end.sequence), mirror.held(head.kept)
        new, lacking = Ranges.span(mirror.last_sequence + 1, head.end.sequence), head.kept - held
        unexplained = chain - head.kept - mirror.expired() - state.lost
        self._to_copy, before = max(lacking.count, 1), self._robot.downloaded_bytes
        try:
            for row in self._robot.rows((new | lacking | unexplained) & chain):
                if loss := self._take(row):
                    self._losses[loss].append(row.sequence)
        finally:
            added = Ranges.of(self._added)
            state.pulled |= held | added
            state.heal(held | added)
            for loss, numbers in self._losses.items():
                state.add_loss(loss, Ranges.of(numbers))
            with suppress(*DISK_ERRORS):  # on a full disk, the error that led here says more
                mirror.save()
                mirror.store.describe_bags()
        self._note_removals(held | added)
        mirror.clear_incoming()
        self._result.added = added.count
        self._result.downloaded_bytes = self._robot.downloaded_bytes - before
        self._result.missed = (new - added - state.lost).count

    def _note_removals(self, whole: Ranges) -> None:
        """Each number that the robot has signed must be on both sides, or have a signed expiry."""
        mirror, state = self._mirror, self._state
        rest = Ranges.span(1, state.end.sequence) - whole - Ranges.of(self._expired) - state.lost
        if rest - mirror.expired():  # a long pull may outlast the rows of what has expired
            proof = self._robot.challenge()
            _check_key(proof, state.key, mirror.home, is_pinned=True)
            if not compare_chains(mirror, self._robot, proof).replaced:
                mirror.store.expiries.keep(proof.expired)
        state.add_loss(Loss.REMOVED, rest - mirror.expired())

    def _take(self, row: Row) -> Loss | None:
        mirror, state, receipt, end = self._mirror, self._state, row.receipt, self._proof.head.end
        if not is_signed(row, self._keys):
            return Loss.UNSIGNED
        if row.sequence == end.sequence and receipt.digest != end.digest:
            raise self._robot.wrong("its newest receipt is not the one that it signed for")
        if self._has_expired(row):
            if mirror.can_take(receipt):
                mirror.index(receipt, row.expiry_signature)
            return None
        if mirror.held(Ranges.of([row.sequence])):
            return None
        if not mirror.can_take(receipt):
            return Loss.UNUSABLE
        if row.sequence in state.acknowledged and state.loss_of(row.sequence) is Loss.CHANGED:
            return None
        before = mirror.digest_at(row.sequence - 1) if row.sequence > 1 else ""
        loss = self._copy(row)
        return loss or (None if before in (None, receipt.seal.previous) else Loss.UNCHAINED)

    def _has_expired(self, row: Row) -> bool:
        text = expiry_text(row.receipt.digest)
        if row.expiry_signature and self._keys.verify_signature(text, row.expiry_signature):
            self._expired.append(row.sequence)
            return True
        return False

    def _copy(self, row: Row) -> Loss | None:
        mirror, receipt = self._mirror, row.receipt
        if mirror.path_of(receipt.seal).exists():  # a pull was killed before it had listed it
            mirror.add(receipt, None)
        elif loss := self._fetch(receipt, incoming := mirror.incoming(receipt)):
            incoming.unlink(missing_ok=True)
            for now in self._robot.rows(Ranges.of([row.sequence])):
                if now.receipt.digest == receipt.digest and self._has_expired(now):
                    mirror.index(receipt, now.expiry_signature)
                    return None
            if loss is Loss.REMOVED and row.sequence in self._proof.head.kept:
                return None  # it went during this pull: `_note_removals` asks how
            mirror.add(receipt, None)
            return loss
        else:
            mirror.add(receipt, incoming)
        self._added.append(row.sequence)
        return None

    def _fetch(self, receipt: Receipt, incoming: Path) -> Loss | None:
        seal = receipt.seal
        for home in self._earlier:
            if is_whole(path := home.evidence / seal.run_id / seal.name, seal):
                incoming.unlink(missing_ok=True)
                try:
                    incoming.hardlink_to(path)
                except OSError:
                    shutil.copyfile(path, incoming)
                return None

        def on_bytes(size: int) -> None:
            self._on_progress(min((len(self._added) + size / seal.size_bytes) / self._to_copy, 1))

        while True:
            had = incoming.stat().st_size if incoming.exists() else 0
            if shutil.disk_usage(incoming.parent).free < seal.size_bytes - had + SPARE_BYTES:
                raise QualiaError(
                    f"the disk of {self._mirror.home.path} has no room for {seal.name} "
                    f"({seal.size_bytes / 1e6:,.1f} MB). The next pull goes on from here"
                )
            outcome = self._robot.download(seal, incoming, on_bytes)
            if outcome is Download.ABSENT:
                return Loss.REMOVED
            if outcome is Download.COMPLETE and is_whole(incoming, seal):
                return None
            if not had:
                return Loss.CHANGED
            incoming.unlink()  # the part from before may be what is wrong, as after a power cut
