import hashlib
import json
import shutil
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

from qualia_arena_recorder import recorder as recorder_module
from qualia_arena_recorder import store as store_module
from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.retention import MB, Incident, enforce_retention
from qualia_arena_recorder.segment import Segment
from qualia_arena_recorder.store import EvidenceStore
from qualia_arena_recorder.verify import verify_evidence
from qualia_core.errors import QualiaError
from support.evidence import EPOCH_S, LIMITS, S, message, qualia, texts, texts_of_bag
from support.waiting import until


class PowerCutError(Exception):
    pass


@pytest.fixture
def reported():
    return {}


@pytest.fixture
def start(store, reported):
    def start(limits=LIMITS):
        return Recorder(store, "run", limits, lambda e, key: reported.setdefault(key, e), print)

    return start


@pytest.fixture
def segments(store, start):
    """Ten sealed segments of ten seconds."""
    recorder = start()
    recorder.offer(message("old", 0, "/sign", latched=True))
    recorder.offer(message("new", 0, "/sign", latched=True))
    for at_s in range(100):
        recorder.offer(message(at_s, at_s))
    recorder.close()
    return list(store.catalog.kept_files().values())


def test_segments_rotate_are_self_contained_and_are_reported_by_their_hash(
    store, segments, reported
):
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in segments]
    assert [event.sha256 for event in reported.values()] == hashes
    assert texts(segments[2]) == ["new", *map(str, range(20, 30))]
    assert len(texts_of_bag(segments[0].parent)) == 100 + 11
    assert not list(verify_evidence(store))


def test_a_segment_is_also_sealed_by_size_and_on_request(store, start):
    recorder = start(LIMITS.model_copy(update={"segment_mb": 0.5}))
    recorder.offer(message("first", 0))
    recorder.rotate()
    for number in range(50):
        recorder.offer(message(hashlib.shake_128(bytes([number])).hexdigest(25_000), 1))
    recorder.close()
    counts = [len(texts(path)) for path in store.catalog.kept_files().values()]
    assert (counts[0], sum(counts), len(counts) > 2) == (1, 51, True)


@pytest.fixture
def unfinished(tmp_path):
    """An unfinished segment's bytes, and where each of its chunks of three messages ends."""
    with closing(Segment(tmp_path / "whole")) as segment:
        for number in range(15):
            segment.write(message(number, number, f"/topic{number // 6}"))
            if number % 3 == 2:
                segment.flush()
        segment.finish()
    with segment.path.open("rb") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
    return segment.path.read_bytes(), [c.chunk_start_offset + c.chunk_length for c in chunks]


def leave_behind(store, data, run_id):
    (folder := store.home.evidence / run_id).mkdir()
    (folder / f"{run_id}_0.mcap.partial").write_bytes(data)
    store.recover()
    return texts(sealed) if (sealed := folder / f"{run_id}_0.mcap").exists() else []


def test_a_segment_cut_at_any_byte_yields_every_whole_chunk_before_the_cut(tmp_path, unfinished):
    data, ends = unfinished
    with (path := tmp_path / "cut").open("wb", buffering=0) as file:
        for cut in range(len(data) + 1):
            found = [m.received_ns // S - EPOCH_S for m in store_module.messages_in(path)]
            assert found == list(range(3 * sum(end <= cut for end in ends)))
            file.write(data[cut : cut + 1])  # rewriting the file would wait for the disk each time


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(fraction=st.floats(0, 1), zeros=st.sampled_from([0, 1, 4096]))
def test_a_cut_segment_is_salvaged_into_a_sealed_and_indexed_one(
    store, unfinished, fraction, zeros
):
    data, ends = unfinished
    cut = round(fraction * len(data))
    run_id = f"run{len(store.catalog.quarantined(salvaged=True))}"
    salvaged = leave_behind(store, data[:cut] + bytes(zeros), run_id)
    assert salvaged == [str(number) for number in range(3 * sum(end <= cut for end in ends))]
    assert not list(verify_evidence(store))
    assert len(list(store.home.quarantine.iterdir())) <= store_module.MAX_QUARANTINED


def test_a_corrupt_chunk_costs_only_itself(store, unfinished):
    data, ends = bytearray(unfinished[0]), unfinished[1]
    data[ends[1] - 9] ^= 0xFF
    assert leave_behind(store, data, "run") == [str(n) for n in (0, 1, 2, *range(6, 15))]


def test_a_corrupt_index_costs_no_message(store, unfinished):
    data, ends = bytearray(unfinished[0]), unfinished[1]
    data[ends[1] + 11] ^= 0xFF  # the length of the entries in the index that follows the chunk
    assert leave_behind(store, data, "run") == [str(number) for number in range(15)]


def test_a_partial_is_quarantined_once_and_only_when_its_writer_is_gone(store):
    events = []
    with closing(store.begin("run")) as segment:
        segment.write(message("kept", 1))
        segment.flush()
        assert qualia(store, "recover").output == "nothing needed recovering\n"
    assert "salvaged 1 messages" in qualia(store, "recover").output
    for _ in range(2):
        store.recover()
        store.catalog.report_quarantines(lambda event, key: events.append(event.path))
    assert events == ["quarantine/run_0.mcap.partial"]
    assert texts_of_bag(store.home.evidence / "run") == ["kept"]
    with closing(store.begin("run")) as segment:
        assert segment.path.name == "run_1.mcap.partial"


STEPS = [
    (Segment, "finish"),
    (store_module, "write_model"),
    (store_module, "rename_durably"),
    (Catalog, "add"),
    (EvidenceStore, "_update_metadata"),
]


@pytest.mark.parametrize(
    "again", [None, *STEPS, (Catalog, "quarantine"), (Catalog, "mark_salvaged")]
)
@pytest.mark.parametrize("step", STEPS)
def test_a_crash_at_any_step_of_sealing_and_then_of_recovery_is_repaired(store, step, again):
    def crashing(step, action):
        def cut(*_, **__):
            raise PowerCutError

        with pytest.MonkeyPatch.context() as patch, suppress(PowerCutError):
            if step:
                patch.setattr(*step, cut)
            action()

    for text, crash in (("before", None), ("during", step), ("after", None)):
        segment = store.begin("run")
        segment.write(message(text, len(store.catalog.entries())))
        segment.flush()
        crashing(crash, lambda segment=segment: store.seal(segment))
        if crash:
            crashing(again, store.recover)
            store.recover()
            assert texts_of_bag(store.home.evidence / "run") == ["before", "during"]
    events = []
    store.catalog.report_seals(lambda event, key: events.append(event))
    assert texts_of_bag(store.home.evidence / "run") == ["before", "during", "after"]
    assert (len(events), list(verify_evidence(store))) == (3, [])


def test_verify_names_what_was_changed_cut_removed_forged_or_added(store, segments):
    assert qualia(store, "verify").exit_code == 0
    segments[1].write_bytes(segments[1].read_bytes().replace(b"ros2", b"ros3", 1))
    segments[2].write_bytes(segments[2].read_bytes()[:100])
    for number in (3, 4, 8):
        segments[number].unlink()
    shutil.copy(segments[0], segments[0].with_name("run_99.mcap"))
    with closing(sqlite3.connect(store.home.catalog)) as catalog, catalog:
        catalog.execute("DELETE FROM segments WHERE name = 'run_4.mcap'")
        catalog.execute(
            "UPDATE segments SET body = replace(body, 'false', 'true') WHERE sequence = 7"
        )
        catalog.execute("UPDATE segments SET expiry_signature = signature WHERE sequence = 9")
    result = qualia(store, "verify")
    assert result.exit_code == 1
    assert [line[:24] for line in result.output.splitlines()] == [
        "run_1.mcap: changed",
        "run_2.mcap: cut to 100 o",
        "run_3.mcap: removed",
        "run_5.mcap: the chain of",
        "run_6.mcap: its receipt ",
        "run_8.mcap: removed",
        "run_99.mcap: not in the ",
    ]


@pytest.mark.parametrize("remains", [b"", b"\xff" * 9000], ids=["empty", "overwritten"])
def test_a_damaged_catalog_is_renamed_and_rebuilt_from_the_receipts(store, segments, remains):
    store.close()
    store.home.catalog.write_bytes(remains)
    assert "renamed to catalog.sqlite.damaged-1" in qualia(store, "recover").output
    assert qualia(store, "verify").output.startswith("10 segments are as they were sealed")


def test_the_oldest_unpinned_segments_expire_and_are_remembered(store, segments):
    qualia(store, "pin", segments[0].name)
    store.catalog.pins.add_incident("run", (EPOCH_S + 25) * S, (EPOCH_S + 35) * S, "hazard")
    size_mb = segments[5].stat().st_size / MB
    assert not enforce_retention(store, LIMITS.model_copy(update={"quota_mb": 5.5 * size_mb}))
    assert [number for number, path in enumerate(segments) if path.exists()] == [0, 2, 3, 8, 9]
    assert len(texts_of_bag(segments[0].parent)) == 5 * 11 + 1
    assert "5 have expired" in qualia(store, "verify").output
    assert json.loads(qualia(store, "show", "run_1", "--json").output)[0]["expired"]

    tight = LIMITS.model_copy(update={"quota_mb": size_mb})
    assert "pinned" in enforce_retention(store, tight)
    qualia(store, "pin", "run", "--remove")
    enforce_retention(store, tight)
    assert [path for path in segments if path.exists()] == segments[-1:]


def test_a_free_space_limit_that_cannot_be_met_costs_no_evidence(store, segments):
    assert "free" in enforce_retention(store, LIMITS.model_copy(update={"min_free_mb": 1e12}))
    assert all(path.exists() for path in segments)


def test_an_incident_pins_the_segments_before_and_after_it(store, start):
    recorder = start()
    for at_s in range(100):
        recorder.offer(message(at_s, at_s))
        if at_s == 45:
            recorder.pin(Incident((EPOCH_S + 45) * S, "stopped"))
    recorder.close()
    assert [n for n, entry in enumerate(store.catalog.entries()) if entry.pins] == list(range(1, 8))


def test_an_export_holds_an_incident_with_the_latched_topics(store, segments, tmp_path):
    out = tmp_path / "incident.mcap"
    qualia(store, "export", "--around", "2027-01-15T08:00:31Z", "--seconds", 2, "--out", out)
    assert texts(out) == ["new", "29", "new", "30", "31", "32", "33"]
    for around, named in (("now", "exists"), ("noon", "is not now")):
        with pytest.raises(QualiaError, match=named):
            qualia(store, "export", "--around", around, "--out", out)
    with pytest.raises(QualiaError, match="nothing is recorded"):
        qualia(store, "export", "--around", EPOCH_S + 999, "--out", tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_slow_disk_blocks_no_caller_and_what_is_dropped_is_counted(store, start, monkeypatch):
    disk, write = threading.Event(), Segment.write
    monkeypatch.setattr(recorder_module, "MAX_BACKLOG_BYTES", 10_000)
    monkeypatch.setattr(Segment, "write", lambda *given: disk.wait() and write(*given))
    recorder = start()
    for number in range(500):
        recorder.offer(message(number, 0))
    disk.set()
    recorder.close()
    assert 0 < recorder.dropped == 500 - len(texts_of_bag(store.home.evidence / "run")) < 500


def test_on_a_low_disk_nothing_is_recorded_and_the_problem_is_reported(store, start):
    recorder = start(LIMITS.model_copy(update={"min_free_mb": 1e12}))
    assert "not recording: the disk has under" in until(lambda: recorder.problem, "a reason")
    recorder.offer(message("lost", 0))
    recorder.close()
    assert (recorder.dropped, store.catalog.entries()) == (1, [])
    assert [recorder.check_drops(now_s) for now_s in (0, 59, 60)] == ["1 messages dropped"] * 2 + [
        ""
    ]
