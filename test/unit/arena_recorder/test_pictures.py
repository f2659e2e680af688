import hashlib
import os
import queue
from contextlib import closing

import numpy as np
import pytest

from qualia_arena_recorder.payloads import commands_motion, first_status, picture_in
from qualia_arena_recorder.pictures import find_picture
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.retention import enforce_retention
from qualia_arena_recorder.segment import Channel, Message
from qualia_arena_recorder.store import EvidenceStore
from support.evidence import EPOCH_S, LIMITS, TYPES, S, message, qualia

IMAGE = "sensor_msgs/msg/CompressedImage"
JPEG, PNG = b"\xff\xd8" + os.urandom(5000), b"\x89PNG" + os.urandom(5000)


def header(frame="cam"):
    stamp = TYPES.types["builtin_interfaces/msg/Time"](1, 2)
    return TYPES.types["std_msgs/msg/Header"](stamp, frame)


def picture(data, frame="cam", little_endian=True):
    image = TYPES.types[IMAGE](header(frame), "any", np.frombuffer(data, np.uint8))
    cdr = bytes(TYPES.serialize_cdr(image, IMAGE, little_endian=little_endian))
    channel = Channel(topic="/pinkie/waypoint_pictures", type_name=IMAGE, latched=False)
    return Message(channel, "", EPOCH_S * S, cdr)


def find(store, data):
    return find_picture(store.home, hashlib.sha256(data).hexdigest())


def test_a_picture_is_found_from_when_it_is_acknowledged_until_it_expires(store):
    saved = queue.Queue()
    recorder = Recorder(store, "run", LIMITS, lambda *_: None, print, saved.put)
    for data in (JPEG, PNG, JPEG):
        recorder.offer(message("between", 0))
        recorder.offer(picture(data))
        assert saved.get(timeout=30) == hashlib.sha256(data).hexdigest()
        assert find(store, data).data == data
    recorder.offer(message("later", 50))
    recorder.close()
    assert dict(store.catalog.entries()[0].seal.counts)[picture(JPEG).channel] == 2
    store.close()
    store.home.catalog.unlink()
    qualia(store, "recover")
    assert (find(store, JPEG), find(store, PNG)) == ((JPEG, "image/jpeg"), (PNG, "image/png"))
    with closing(EvidenceStore(store.home)) as again:
        enforce_retention(again, LIMITS.model_copy(update={"quota_mb": 0.001}))
    assert find(store, JPEG) is None


def test_a_picture_is_found_in_a_salvaged_segment(store):
    with closing(store.begin("run")) as segment:
        for number in range(5):
            segment.write(message(number, 0))
            segment.flush()
        sha256 = segment.write(picture(JPEG))
        segment.flush()
        store.catalog.add_picture(sha256, segment.path.with_suffix(""), segment.pictures[sha256])
    store.recover()
    for original in store.home.quarantine.iterdir():
        original.unlink()
    assert find(store, JPEG).data == JPEG


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("frame", ["", "a", "ab", "abc", "abcd"])
def test_fields_are_read_at_any_alignment_and_byte_order(frame, little_endian):
    assert picture_in(picture(JPEG, frame, little_endian).cdr).data == JPEG
    status = TYPES.types["diagnostic_msgs/msg/DiagnosticStatus"](2, "pose", "late", "", [])
    array = TYPES.types[name := "diagnostic_msgs/msg/DiagnosticArray"](header(frame), [status])
    cdr = bytes(TYPES.serialize_cdr(array, name, little_endian=little_endian))
    assert first_status(cdr) == (b"pose\0", 2)
    assert first_status(cdr[:20]) is picture_in(cdr[:20]) is None


def test_minus_zero_is_no_motion():
    commands = (np.array(pair).tobytes() for pair in ((0.0, -0.0), (0.0, 0.1), (-0.1, 0.0)))
    assert [commands_motion(b"\0\1\0\0" + bytes(8) + c) for c in commands] == [False, True, True]
