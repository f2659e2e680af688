import json
import random
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
import yaml

from qualia_arena_recorder import catalog as catalog_module
from qualia_arena_recorder import store as store_module
from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.catalog_schema import MIGRATIONS
from qualia_arena_recorder.expiries import Expiries
from qualia_arena_recorder.retention import MB, Incident, enforce_retention, pin_incident
from qualia_arena_recorder.store import EvidenceStore
from qualia_arena_recorder.verify import verify_evidence
from qualia_cli.commands import evidence as commands
from qualia_core.errors import QualiaError
from qualia_core.settings import evidence as settings_module
from qualia_core.storage.database import open_database
from support.evidence import EPOCH_S, LIMITS, S, message, qualia, texts_of_bag

DAY_S = 86_400


def seal(store, at_s, run_id="run", topic="/chat"):
    segment = store.begin(run_id)
    segment.write(message(f"{at_s:09}", at_s, topic))
    store.seal(segment)
    store.catalog.report_seals(lambda *_: None)
    return store.catalog.newest()


def keep(store, count, **limits):
    """Enforce a quota with room for that many segments."""
    quota_mb = (count + 0.5) * store.catalog.newest().seal.size_bytes / MB
    return enforce_retention(store, LIMITS.model_copy(update={"quota_mb": quota_mb, **limits}))


def kept(store, run_id="run"):
    return list(map(int, texts_of_bag(store.home.evidence / run_id)))


def incident(store, at_s):
    pin_incident(store.catalog, "run", Incident((EPOCH_S + at_s) * S, "hazard"))


def rebuilt(store):
    store.close()
    for path in store.home.path.glob("catalog.sqlite*"):
        path.unlink()
    qualia(store, "recover")
    return closing(EvidenceStore(store.home))


def test_metadata_stays_true_and_is_seldom_written_whole(store):
    rng, rewrites, inode = random.Random(0), 0, None
    path = store.home.evidence / "run/metadata.yaml"
    for number in range(150):
        entry = seal(store, number, topic="/rare" if number in (3, 99) else "/chat")
        if rng.random() < 0.05:
            store.catalog.pins.add([entry.seal.sha256], "mine")
        keep(store, 30)
        rewrites, inode = rewrites + (path.stat().st_ino != inode), path.stat().st_ino
        if number % 23 == 0:
            seals = [entry.seal for entry in store.catalog.entries(catalog_module.KEPT)]
            found = yaml.safe_load(path.read_text())["rosbag2_bagfile_information"]
            names = [each.name for each in seals]
            assert found["relative_file_paths"] == [f["path"] for f in found["files"]] == names
            assert found["starting_time"]["nanoseconds_since_epoch"] == seals[0].start_ns
            assert found["duration"]["nanoseconds"] == seals[-1].end_ns - seals[0].start_ns
            counts = [topic["message_count"] for topic in found["topics_with_message_count"]]
            assert (sum(counts), min(counts) > 0) == (len(kept(store)), True)
    assert rewrites <= 12


def test_metadata_that_another_process_wrote_is_not_amended(store):
    seal(store, 0)
    with closing(EvidenceStore(store.home)) as other:
        seal(other, 1)
    store._numbers.clear()
    seal(store, 2)
    assert kept(store) == [0, 1, 2]


def test_nothing_grows_with_the_history_and_the_chain_stays_whole(store, monkeypatch):
    monkeypatch.setattr(catalog_module, "EXPIRED_KEPT", 5)
    for number in range(60):
        entry = seal(store, number, f"run{number // 7}")
        if number in (10, 30):
            qualia(store, "pin", entry.path.name)
        keep(store, 6)
    assert len(store.catalog.entries()) == 6 + 5
    assert sorted(path.name for path in store.home.evidence.iterdir()) == [
        f"run{number}" for number in (1, 4, 8)
    ]
    notes = sorted(path.stem for path in (store.home.path / "expired").iterdir())
    assert notes == ["1-10", "12-30", "32-56"]
    assert "6 segments are as they were sealed, and 54 have" in qualia(store, "verify").output
    newest = json.loads(qualia(store, "list", "--last", 2, "--json").output)
    assert [each["sequence"] for each in newest] == [59, 60]


def test_a_rebuilt_catalog_keeps_the_pins_verifies_and_goes_on(store):
    entries = [seal(store, 100 * number) for number in range(12)]
    qualia(store, "pin", entries[1].path.name, "--reason", "the dent")
    qualia(store, "pin", entries[2].path.name)
    qualia(store, "pin", entries[2].path.name, "--remove")
    incident(store, 500)
    store.catalog.pins.save()
    keep(store, 5)
    with rebuilt(store) as store:
        assert [e.pins for e in store.catalog.entries()] == [["the dent"], ["hazard"], [], [], []]
        assert "5 segments are as they were sealed, and 7 have" in qualia(store, "verify").output
        seal(store, 1200)
        keep(store, 3, incident_days=0)
        assert (kept(store), list(verify_evidence(store))) == ([100, 1100, 1200], [])


@pytest.mark.parametrize("forgery", ["none", "widened"])
def test_a_segment_that_was_removed_by_hand_is_not_hidden_by_a_rebuild(store, forgery):
    entries = [seal(store, number) for number in range(6)]
    keep(store, 4)
    for path in entries[2].path.parent.glob("run_2.*"):
        path.unlink()
    if forgery == "widened":
        note = store.home.path / "expired/1-2.json"
        note.write_text(note.read_text().replace('last\\":2', 'last\\":3'))
    with rebuilt(store) as store:
        assert list(verify_evidence(store)) == [
            "run_3.mcap: the chain of receipts is broken before it"
        ]
        keep(store, 1)
        assert "broken" in qualia(store, "verify").output


@pytest.mark.parametrize("loses_catalog", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        (Expiries, "add"),
        (EvidenceStore, "_update_metadata"),
        (store_module, "_remove"),
        (Catalog, "settle"),
    ],
)
def test_a_crash_at_any_step_of_an_expiry_is_repaired(store, step, loses_catalog, tmp_path):
    def cut(*_, **__):
        shutil.copytree(store.home.path, tmp_path / "home")  # as the power cut would leave it
        raise KeyboardInterrupt

    for number in range(6):
        seal(store, number)
    keep(store, 5)
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(*step, cut)
        keep(store, 3)
    after = EvidenceStore(type(store.home)(tmp_path / "home"))
    with rebuilt(after) if loses_catalog else closing(after) as after:
        after.recover()
        keep(after, 3)
        assert (kept(after), list(verify_evidence(after))) == ([3, 4, 5], [])
        assert len(list(after.home.evidence.glob("run/*"))) == 2 * 3 + 1


def test_an_incident_is_kept_for_its_days_and_an_operators_pin_for_ever(store):
    qualia(store, "pin", seal(store, 0).path.name, "--reason", "hazard")
    for day in range(1, 33):
        seal(store, day * DAY_S)
        if day == 1:
            incident(store, 0), incident(store, DAY_S)
        keep(store, 6)
        if day > 30:
            assert (DAY_S in kept(store)) == (day == 31)
    assert kept(store)[0] == 0


def test_incidents_give_way_oldest_first_and_leave_half_of_the_quota(store):
    for number in range(30):
        seal(store, 100 * number)
        if number < 20:
            incident(store, 100 * number)
        assert not keep(store, 8)
    assert kept(store) == [100 * number for number in (16, 17, 18, 19, 26, 27, 28, 29)]


def test_an_incident_gives_way_when_other_pins_leave_no_room(store):
    entries = [seal(store, 100 * number) for number in range(7)]
    store.catalog.pins.add([entry.seal.sha256 for entry in entries[:5]], "mine")
    incident(store, 500)
    assert not keep(store, 6)
    assert kept(store) == [0, 100, 200, 300, 400, 600]


def test_pins_beyond_the_quota_are_refused(store, monkeypatch):
    entries = [seal(store, number) for number in range(3)]
    monkeypatch.setattr(commands, "_quota_mb", lambda _: 2.5 * entries[0].seal.size_bytes / MB)
    with pytest.raises(QualiaError, match="quota_mb"):
        qualia(store, "pin", "run")
    assert not any(entry.pins for entry in store.catalog.entries())


def test_tiny_segments_are_limited_by_their_number(store, monkeypatch):
    monkeypatch.setattr(settings_module, "MIN_SEGMENTS", 4)
    for number in range(7):
        seal(store, number)
    keep(store, 100)
    assert kept(store) == [3, 4, 5, 6]


def test_a_forged_expiry_deletes_nothing(store):
    entries = [seal(store, number) for number in range(3)]
    with closing(sqlite3.connect(store.home.catalog)) as catalog, catalog:
        catalog.execute("UPDATE segments SET expiry_signature = signature WHERE sequence = 1")
    assert qualia(store, "recover").exit_code == 0
    assert (entries[0].path.exists(), store.expiries.links()) == (True, [])


def test_a_number_that_has_expired_is_never_used_again(store):
    store.catalog.pins.add([seal(store, 0).seal.sha256], "mine")
    for number in range(1, 6):
        seal(store, number, "removed")
    keep(store, 2)
    shutil.rmtree(store.home.evidence / "removed")
    with rebuilt(store) as store:
        assert seal(store, 9).seal.sequence > 5
        with rebuilt(store) as store:
            assert kept(store) == [0, 9]


def test_a_version_1_catalog_is_pruned_and_keeps_its_pins_through_a_rebuild(store, monkeypatch):
    monkeypatch.setattr(catalog_module, "EXPIRED_KEPT", 3)
    monkeypatch.setattr(store_module, "BATCH", 4)
    entries = [seal(store, number) for number in range(16)]
    store.close()
    store.home.catalog.unlink()
    with closing(open_database(store.home.catalog, MIGRATIONS[:1])) as old, old:
        for number, entry in enumerate(entries):
            s, is_kept = entry.seal, number in (2, 7, 15)
            expiry = None if is_kept else store.keys.sign(f"expired {entry.receipt.digest}")
            row = s.sequence, s.run_id, s.name, s.sha256, s.size_bytes, s.start_ns, s.end_ns
            row += entry.receipt.body, entry.receipt.signature, expiry
            old.execute("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1)", row)
        old.execute("INSERT INTO pins VALUES (?, 'hazard')", (entries[2].seal.sha256,))
        at_ns = entries[7].seal.start_ns
        old.execute("INSERT INTO incidents VALUES ('run', ?, ?, 'hazard')", (at_ns, at_ns))
    for command in ("verify", "recover", "verify"):
        assert qualia(store, command).exit_code == 0
    assert len(qualia(store, "list").output.splitlines()) == 3 + 3
    with rebuilt(store) as store:
        assert [entry.pins for entry in store.catalog.entries()] == [["hazard"], ["hazard"], []]
        keep(store, 2)
        assert (kept(store), list(verify_evidence(store))) == ([2, 15], [])
