"""Exports a time range of the evidence as one MCAP, which does not reveal the home's path."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from qualia_arena_recorder.catalog import KEPT
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.payloads import ThinnedStretch
from qualia_arena_recorder.redaction import Redactor, is_run_info
from qualia_arena_recorder.segment import PARTIAL, Message, Segment, messages_in
from qualia_arena_recorder.store import EvidenceStore
from qualia_arena_recorder.verify import problem_of
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import rename_durably

MAX_SEARCHED = 3  # segments of a run, for its `run_info`


def export(store: EvidenceStore, from_ns: int, to_ns: int, target: Path) -> int:
    """Write one MCAP of a time range, and return how many messages it has.

    It includes the segment being written. With nothing in the range, no file is made.
    """
    # Listed first, so that one which is sealed meanwhile is not missed.
    unsealed = sorted(store.home.evidence.glob(f"*/*{PARTIAL}"))
    entries = store.catalog.entries(f"{KEPT} AND start_ns <= ? AND end_ns >= ?", to_ns, from_ns)
    for entry in entries:
        if not store.keys.verify_signature(entry.receipt.body, entry.receipt.signature):
            raise QualiaError(f"the receipt of {entry.path.name} was not signed by this robot")
        if problem := problem_of(store, entry):
            raise QualiaError(f"{entry.path.name} is not as it was sealed: {problem}")
    paths = [entry.path for entry in entries]
    paths += [path for path in unsealed if path.with_suffix("") not in paths]
    scratch, count = target.with_name(f".{target.name}{PARTIAL}"), 0
    scratch.unlink(missing_ok=True)
    try:
        with closing(Segment(scratch)) as segment:
            for message in exported_messages(store.home, paths, from_ns, to_ns):
                segment.write(message)
                count += 1
            segment.finish()
        if count:
            rename_durably(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
    return count


def exported_messages(
    home: Home, paths: Iterable[Path], from_ns: int, to_ns: int
) -> Iterator[Message]:
    """What segments hold of a time range, after the latched messages of that time, all redacted.

    The caller has verified the segments. Each is opened only when its turn comes.
    """
    redactors: dict[Path, Redactor] = {}
    for path in paths:
        if path.parent not in redactors:
            redactors[path.parent] = Redactor(home, _run_infos(path))
        yield from map(redactors[path.parent], _in_range(_messages(path), from_ns, to_ns))


def _run_infos(path: Path) -> list[Message]:
    """The run's, which may come after the first log lines, or in a later segment."""
    for segment in [path, *sorted(path.parent.glob("*.mcap"), reverse=True)[: MAX_SEARCHED - 1]]:
        with suppress(FileNotFoundError):
            for message in _messages(segment):
                if is_run_info(message.channel.topic):
                    return [message]
    return []


def _messages(path: Path) -> Iterator[Message]:
    is_sealed_since = path.suffix == PARTIAL and not path.exists()
    return messages_in(path.with_suffix("") if is_sealed_since else path)


def _in_range(messages: Iterator[Message], from_ns: int, to_ns: int) -> Iterator[Message]:
    latched = LatchedTopics()
    has_begun = False
    for message in (_with_note_in_range(each, from_ns) for each in messages):
        if message.received_ns < from_ns:
            latched.update(message)
        elif message.received_ns <= to_ns:
            if not has_begun:
                has_begun = True
                yield from (replace(each, received_ns=from_ns) for each in latched)
            yield message


def _with_note_in_range(message: Message, from_ns: int) -> Message:
    """A range that begins inside a thinned stretch must still say that it is thinned."""
    if message.channel.is_thinning_note and ThinnedStretch.from_cdr(message.cdr).to_ns > from_ns:
        return replace(message, received_ns=max(message.received_ns, from_ns))
    return message
