"""Seals small runs for the audit's tests, and copies recorded ones into shorter segments."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

from benchmarks.audit import tape
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.segment import Channel, Message, messages_in
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.state.home import Home
from qualia_ros import topics
from support.evidence import EPOCH_S, S, message


def at(seconds):
    return EPOCH_S * S + round(seconds * S)


def seal(store, run_id, messages, segment_s=10):
    """As the recorder does: each segment repeats the latched topics. Returns their paths."""
    latched, segment, paths = LatchedTopics(), None, []
    for each in messages:
        if segment and each.received_ns - segment.start_ns >= segment_s * S:
            store.seal(segment)
            segment = None
        if not segment:
            segment = store.begin(run_id)
            paths.append(segment.path.with_suffix(""))
            for state in latched:
                segment.write(replace(state, received_ns=each.received_ns))
        segment.write(each)
        if each.received_ns % S == 0:
            segment.flush()  # which ends a chunk
        latched.update(each)
    store.seal(segment)
    return paths


def chatter(to_s, *others):
    """A message a second, and the others among them."""
    ticks = [message(second, second) for second in range(to_s)]
    return sorted([*ticks, *others], key=lambda each: each.received_ns)


def mission(mission_id, status, at_s, **fields):
    name = topics.MISSION.type_name
    built = tape.build(name, {"id": mission_id, "kind": "goto", "status": status, **fields})
    cdr = bytes(tape.messages().store.serialize_cdr(built, name))
    channel = Channel(topic="/mission", type_name=name, latched=True)
    return Message(channel, tape.schema_of(name), at(at_s), cdr)


def run_info(ros):
    about = json.dumps({"run": {"settings": {"ros": ros}}})
    return message(about, 0, f"/{ros.get('namespace', '')}/run_info".replace("//", "/"), True)


def resealed(trial, folder, segment_s=4, alter=lambda each: each):
    """A new home with the trial's run in short segments, and with its missions."""
    home, run_id = Home(folder), trial.stack.run.id
    paths = sorted(trial.home.evidence.glob(f"{run_id}/*.mcap"))
    with closing(EvidenceStore(home)) as store:
        seal(store, run_id, (alter(m) for path in paths for m in messages_in(path)), segment_s)
    shutil.copy(trial.home.missions, home.missions)
    return home


def segments_of(home, run_id):
    paths = home.evidence.glob(f"{run_id}/*.mcap")
    return sorted(paths, key=lambda path: int(path.stem.rpartition("_")[2]))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def expire(home, *paths):
    with closing(EvidenceStore(home)) as store:
        store.expire([e for path in paths for e in store.catalog.entries("name = ?", path.name)])


def as_mirror(home):
    """Leaves only what can be copied off a robot with no secret and no database."""
    for path in (*home.path.glob("*.sqlite*"), home.keys / "evidence.key"):
        path.unlink()
    shutil.rmtree(home.path / "runs", ignore_errors=True)
