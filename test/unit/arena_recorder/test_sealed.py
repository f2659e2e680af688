"""Reading sealed evidence: what is read, what is named instead, and where a mission lies."""

import shutil
from contextlib import closing

import pytest
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.records import Chunk

from qualia_arena_recorder.audit.citations import cite, unresolved
from qualia_arena_recorder.audit.windows import merged, windows_of
from qualia_arena_recorder.mission_spans import LEAD_IN_NS, find_mission
from qualia_arena_recorder.receipts import Keys, receipt_path
from qualia_arena_recorder.sealed import Record, RunEvidence, text_of
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap, SealedSegment, recorded_runs
from support.evidence import S, message
from support.sealed_runs import (
    as_mirror,
    at,
    chatter,
    expire,
    flip_a_bit,
    mission,
    run_info,
    seal,
)

FIRST, SECOND = "goto-0123456789", "goto-abcdefabcd"


def read(store, *limits):
    """The seconds that were read, and the gaps."""
    items = list(RunEvidence(store.home, "run").read(*limits, topics=["chat"]))
    seconds = [int(text_of(each)) for each in items if isinstance(each, Record)]
    return seconds, [str(each) for each in items if isinstance(each, Gap)]


def test_a_range_is_read_after_the_state_that_held_and_without_repeats(store):
    states = [message(text, at_s, "/door", True) for text, at_s in (("a", 1), ("b", 12), ("c", 25))]
    seal(store, "run", chatter(50, *states))
    records = list(RunEvidence(store.home, "run").records(at(15), at(41)))
    assert [(text_of(r), r.time_ns) for r in records if r.topic == "door"] == [
        ("b", at(12)),
        ("c", at(25)),
    ]
    assert [int(text_of(r)) for r in records if r.topic == "chat"] == list(range(15, 42))
    assert records == sorted(records, key=lambda record: record.time_ns)


def test_a_citation_leads_another_reader_to_the_message(store):
    paths = seal(store, "run", chatter(20))
    evidence = RunEvidence(store.home, "run")
    (record,) = evidence.records(at(13), at(13))
    with paths[1].open("rb") as file:
        file.seek((citation := cite(record)).offset + 9)
        chunk = Chunk.read(ReadDataStream(file))
    rest = zstandard.decompress(chunk.data, chunk.uncompressed_size)[citation.offset_in_chunk :]
    assert rest[0] == 5
    assert rest[31:].startswith(message(13, 13).cdr)

    wrong = [
        citation.model_copy(update={name: value})
        for name, value in {
            "offset": citation.offset + 1,
            "offset_in_chunk": citation.offset_in_chunk + 1,
            "time_ns": at(14),
            "topic": "scan",
            "sha256": "0" * 64,
        }.items()
    ]
    assert list(unresolved(evidence, [citation, *wrong])) == wrong


def remove_with_receipt(path):
    path.unlink()
    receipt_path(path).unlink()


def put_another_in_its_place(path):
    for suffix in (".mcap", ".receipt.json"):
        shutil.copy(path.with_name(f"run_0{suffix}"), path.with_suffix(suffix))


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize(
    ("spoil", "on_robot", "on_mirror"),
    [
        (flip_a_bit, "changed", "changed"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "changed", "changed"),
        (lambda path: path.unlink(), "missing", "missing"),
        (remove_with_receipt, "missing", "missing"),
        (put_another_in_its_place, "changed", "has no receipt"),
    ],
)
def test_a_spoiled_segment_is_named_and_not_read(store, is_mirror, spoil, on_robot, on_mirror):
    spoil(seal(store, "run", chatter(30))[1])
    if is_mirror:
        as_mirror(store.home)
    seconds, (gap,) = read(store)
    assert seconds == [*range(10), *range(20, 30)]
    assert gap.startswith(f"run_1.mcap: {on_mirror if is_mirror else on_robot}")
    assert read(store, at(12), at(14)) == ([], [gap])
    assert read(store, at(21), at(22)) == ([21, 22], [])


def test_only_a_signed_note_makes_an_absent_segment_expired(store):
    seal(store, "earlier", chatter(20))
    paths = seal(store, "run", chatter(70))
    expire(store.home, *paths[:3], paths[5])
    remove_with_receipt(paths[3])
    gaps = (each for each in RunEvidence(store.home, "run").read() if isinstance(each, Gap))
    named = ["run_0.mcap to run_2.mcap: expired", "run_3.mcap: missing", "run_5.mcap: expired"]
    assert list(map(str, merged(gaps))) == named
    as_mirror(store.home)
    assert read(store) == ([*range(40, 50), *range(60, 70)], named)
    shutil.rmtree(store.home.path / "expired")
    assert read(store)[1] == ["run_0.mcap to run_3.mcap: missing", "run_5.mcap: missing"]


def test_the_removal_of_a_runs_last_segment_is_named(store):
    remove_with_receipt(seal(store, "run", chatter(20))[-1])
    assert read(store)[1] == ["run_1.mcap: missing"]


def test_nothing_that_another_key_signed_is_read(store, tmp_path):
    seal(store, "run", chatter(5))
    Keys(tmp_path).sign("")
    shutil.rmtree(store.home.keys)
    shutil.copytree(tmp_path, store.home.keys)
    assert read(store) == ([], ["run_0.mcap: has no receipt that this robot signed"])


def test_an_open_segment_is_not_read_until_it_is_salvaged(store):
    seal(store, "run", chatter(10))
    with closing(store.begin("run")) as segment:
        segment.write(message(10, 10))
        segment.flush()
    assert read(store) == ([*range(10)], ["run_1.mcap: not sealed yet"])
    assert read(store, at(8), at(9)) == ([8, 9], [])
    assert RunEvidence(store.home, "run").index.is_being_sealed()
    store.recover()
    assert not RunEvidence(store.home, "run").index.is_being_sealed()
    seal(store, "run", [message(14, 14)])
    seconds, (gap,) = read(store)
    assert seconds == [*range(11), 14]
    assert gap == "run_1.mcap: followed by a time in which nothing was recorded"


def test_topics_have_their_names_in_the_table_whatever_the_remapping(store):
    ros = {"namespace": "r1", "scan_topic": "/lidar", "odom_topic": "ekf/odom", "global_tf": True}
    names = {
        "/lidar": "scan",
        "/r1/ekf/odom": "odom",
        "/tf": "tf",
        "/r1/pose": "pose",
        "/r1/odom": "/r1/odom",
        "/rosout": "/rosout",
    }
    seal(store, "run", [run_info(ros), *(message(name, 1, name) for name in names)])
    _, *records = RunEvidence(store.home, "run").records()
    assert {text_of(record): record.topic for record in records} == names


def test_runs_are_ordered_by_the_chain_and_not_by_the_clock(store):
    for run_id in ("20270101-a", "19700101-b"):
        seal(store, run_id, chatter(1))
    assert recorded_runs(store.home) == ["19700101-b", "20270101-a"]


@pytest.fixture
def two_missions(store):
    story = (
        mission(FIRST, "queued", 21),
        mission(FIRST, "running", 22),
        mission(FIRST, "running", 33, elapsed_s=11.0),
        mission(FIRST, "failed", 44, elapsed_s=22.0),
        mission(SECOND, "running", 71),
    )
    paths = seal(store, "run", chatter(80, *story))
    seal(store, "next", [mission(SECOND, "interrupted", 100)])
    return paths


def test_a_mission_is_found_in_the_evidence_alone(store, two_missions):
    span = find_mission(store.home, FIRST)
    assert (span.run_id, span.message.status) == ("run", "failed")
    assert (span.from_ns, span.started_ns, span.to_ns) == (at(21) - LEAD_IN_NS, at(22), at(44))
    left_open = find_mission(store.home, SECOND)
    assert (left_open.run_id, left_open.to_ns) == ("run", END_OF_TIME_NS)
    assert find_mission(store.home, "goto-0000000000") is None


def test_a_mission_whose_start_cannot_be_read_takes_in_that_segment(store, two_missions):
    for path in two_missions[2:5]:
        flip_a_bit(path)
    span = find_mission(store.home, FIRST)
    assert (span.submitted_ns, span.is_whole, span.to_ns) == (at(20), False, at(50))


def minute(number, thinned=False):
    times_ns = 60 * S * number, 60 * S * (number + 1)
    return SealedSegment(None, "", 0, *times_ns, number, thinned, False, "", "", ())


def test_windows_skip_a_parked_time_and_rather_not_cut_a_mission():
    def cut(entries, *missions):
        ranges = [(60 * S * first, 60 * S * last) for first, last in missions]
        return [(w[0].sequence, w[-1].sequence) for w in windows_of(entries, ranges)]

    driving = list(map(minute, range(150)))
    assert cut(driving) == [(0, 29), (30, 89), (90, 149)]
    assert cut(driving, (85.5, 95)) == [(0, 24), (25, 84), (85, 149)]
    assert cut(driving, (0, 150)) == [(0, 74), (75, 149)]
    parked = [minute(n, thinned=n not in (3, 9, 500)) for n in range(1000)]
    assert cut(parked) == [(3, 9), (500, 500)]
