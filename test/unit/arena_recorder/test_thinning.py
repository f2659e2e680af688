import json
import os
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from benchmarks.bags import Messages, usual_topic
from qualia_arena_recorder import thinning
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.segment import Channel, Message
from qualia_arena_recorder.thinning import Thinner
from qualia_arena_recorder.verify import verify_evidence
from qualia_core.geometry.pose import Velocity
from qualia_core.logs import open_log
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.sources import TrainingSources
from qualia_runners.scan_matching.scan_odometry import ScanOdometry
from support.evidence import EPOCH_S, LIMITS, S, message, qualia, texts
from support.learning import SETTINGS, Wanderer

NOTES = "/evidence_thinned"


@pytest.fixture
def recorder(store):
    return Recorder(store, "run", LIMITS, lambda *_: None, print)


@pytest.fixture
def thinner(recorder):
    return Thinner(recorder, NOTES, {"/rosout"})


def play(thinner, seconds, offers, is_idle=lambda _: True):
    for second in seconds:
        thinner.idle((EPOCH_S + second) * S) if is_idle(second) else thinner.wake()
        for each in offers(second):
            thinner.offer(each)


def scans(second):
    return [message(second + part / 4, second + part / 4, "/scan") for part in range(4)]


def read(store, topic):
    """The time and the text of each message."""
    with AnyReader([store.home.evidence / "run"]) as bag:
        return [
            ((at_ns - EPOCH_S * S) / S, bag.deserialize(cdr, connection.msgtype).data)
            for connection, at_ns, cdr in bag.messages()
            if connection.topic == topic
        ]


def test_only_samples_are_kept_but_for_the_half_minute_before_something(store, recorder, thinner):
    play(thinner, range(620), scans, lambda second: 10 <= second < 610)
    recorder.close()
    kept = [at_s for at_s, _ in read(store, "/scan")]
    samples = [10 + 60 * minute + part / 4 for minute in range(10) for part in range(4)]
    assert kept == [*np.arange(0, 10, 0.25), *samples, *np.arange(579, 620, 0.25)]
    entries = store.catalog.entries()
    assert [entry.seal.thinned for entry in entries] == [False, True, *[False] * 5]
    with closing(Registry(store.home)) as registry:
        sources = TrainingSources(registry, SETTINGS, print)
        assert [each.log for each in sources.sources()] == [
            entry.path for entry in entries if not entry.seal.thinned
        ]
        assert not list(sources.verify(entry.seal.sha256 for entry in entries))
    assert not list(verify_evidence(store))
    assert qualia(store, "list").output.count("thinned") == 1


def test_a_short_rest_loses_nothing(store, recorder, thinner):
    play(thinner, range(40), scans, lambda second: 5 <= second < 34)
    recorder.close()
    assert (len(read(store, "/scan")), read(store, NOTES)) == (160, [])
    assert [entry.seal.start_ns // S - EPOCH_S for entry in store.catalog.entries()] == [
        0,
        10,
        20,
        30,
    ]


def test_a_reader_can_tell_an_outage_from_thinning(store, recorder, thinner):
    def with_outages(second):
        return [] if 75 <= second < 80 or 170 <= second < 310 else scans(second)

    play(thinner, range(500), with_outages)
    thinner.wake()
    recorder.close()
    notes = [json.loads(text) for _, text in read(store, NOTES)]
    assert all(a["to_ns"] == b["from_ns"] for a, b in pairwise(notes))
    gaps = [
        note["topics"].get("/scan", {}).get("longest_gap_ns", (note["from_ns"], note["to_ns"]))
        for note in notes
    ]
    outages = [[(at - EPOCH_S * S) / S for at in gap] for gap in gaps if gap[1] - gap[0] > S]
    assert outages == [[74.75, 80], [169.75, 180], [180, 240], [240, 300], [300, 310]]
    counts = [note["topics"]["/scan"] for note in notes if note["topics"]]
    left_out = sum(each["received"] - each["kept"] for each in counts)
    assert len(read(store, "/scan")) + left_out == 4 * (500 - 145)


def test_an_export_from_inside_a_thinned_stretch_says_so(store, recorder, thinner, tmp_path):
    play(thinner, range(200), scans)
    recorder.close()
    out = tmp_path / "out.mcap"
    qualia(store, "export", "--around", EPOCH_S + 100, "--seconds", 5, "--out", out)
    [note] = map(json.loads, texts(out))
    assert (note["from_ns"], note["topics"]["/scan"]["received"]) == ((EPOCH_S + 60) * S, 240)


def test_events_are_kept_and_a_chattering_state_ends_at_its_last_value(store, recorder, thinner):
    def offers(second):
        if second in (20, 21, 130):
            yield message("a warning", second, "/rosout")
        if second < 100:
            yield message(f"{second:5000}", second, "/state", latched=True)

    play(thinner, range(200), offers)
    thinner.wake()
    thinner.offer(message("scan", 200, "/scan"))
    recorder.close()
    assert [at_s for at_s, _ in read(store, "/rosout")] == [20, 21, 130]
    assert len(read(store, "/state")) < 12
    assert texts(store.catalog.newest().path)[0].strip() == "99"


def test_a_camera_costs_no_more_than_another_topic(store, recorder, thinner, monkeypatch):
    monkeypatch.setattr(thinning, "MAX_HELD_BYTES", 500_000)
    frame = replace(message("", 0, "/camera"), cdr=os.urandom(100_000))

    def offers(second):
        return [replace(frame, received_ns=(EPOCH_S + second) * S), *scans(second)[:1]]

    play(thinner, range(7200), offers)
    recorder.close()
    assert store.catalog.kept_bytes() < 120 * 2 * thinning.TOPIC_BYTES
    assert store.catalog.kept_count() == 2
    assert thinner._held_bytes <= 500_000


def test_scan_matching_goes_on_across_a_thinned_stretch(store, recorder, thinner):
    robot, messages = Wanderer(1), Messages()

    def offer(readings):
        for reading in readings:
            topic, (type_name, cdr) = usual_topic(reading), messages.serialised(reading)
            channel = Channel(topic=topic, type_name=type_name, latched=topic == "/tf_static")
            thinner.offer(Message(channel, "", robot.world.now_ns, cdr))

    start = robot.world.truth
    offer([robot.world.mount])
    offer(robot.readings(4))
    for tick in range(20 * 110):
        robot.world.command(Velocity(0, 0))
        offer(robot.world.step())
        if tick > 40 and tick % 20 == 0:
            thinner.idle(robot.world.now_ns)
    thinner.wake()
    offer(robot.readings(4))
    recorder.close()
    log, scan_odometry = open_log(store.home.evidence / "run"), ScanOdometry()
    tracked = [scan_odometry.track(o) for o in SensorPipeline(SETTINGS).observe(log.readings())]
    assert not log.warnings
    assert not any(each.jumped for each in tracked)
    moved = tracked[0].track_from_base.inverse() @ tracked[-1].track_from_base
    assert (start @ moved).distance_m(robot.world.truth) < 0.1
