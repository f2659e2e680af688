"""Writes what the recorder would, without ROS: `rosbags` serialises, and the real store seals."""

from functools import cache
from pathlib import Path

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import get_types_from_msg

from benchmarks.bags import Messages
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.segment import Channel, Message
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_ros import topics

DEFINITIONS = Path(__file__).parents[2] / "msg"


@cache
def messages():
    made = Messages()
    for path in DEFINITIONS.glob("*.msg"):
        made.store.register(get_types_from_msg(path.read_text(), f"qualia/msg/{path.stem}"))
    return made


@cache
def schema_of(type_name):
    return messages().store.generate_msgdef(type_name, ros_version=2)[0]


def build(type_name, given):
    """A message from nested dicts. Fields that are left out are zero or empty."""
    store = messages().store
    fields = (_value(*kind, given.get(name)) for name, kind in store.fielddefs[type_name][1])
    return store.types[type_name](*fields)


def _value(node, detail, given):
    if node == Nodetype.BASE:
        return given or ("" if detail[0] == "string" else 0)
    if node == Nodetype.NAME:
        return build(detail, given or {})
    (inner, of), length = detail
    if inner == Nodetype.NAME:
        return [build(of, each) for each in given or ()]
    if of[0] == "string":
        return list(given or ())
    return np.zeros(length, of[0]) if given is None else np.asarray(given, of[0]).ravel()


def stamp(stamp_ns):
    return dict(zip(("sec", "nanosec"), divmod(stamp_ns, NS_PER_S), strict=True))


def header(stamp_ns, frame="map"):
    return {"stamp": stamp(stamp_ns), "frame_id": frame}


def pose(x, y, yaw=0.0):
    rotation = dict(zip("xyzw", Pose2(x, y, yaw).quaternion(), strict=True))
    return {"position": {"x": x, "y": y}, "orientation": rotation}


def twist(velocity):
    return {"linear": {"x": velocity.linear_mps}, "angular": {"z": velocity.angular_radps}}


class Tape:
    """Log times are the run's start plus the simulated time."""

    def __init__(self, run, world):
        self._run, self._world, self._store = run, world, EvidenceStore(run.home)
        self._segment, self._latched, self._channels = None, LatchedTopics(), {}
        rules = (word.split(":=") for word in topics.remappings(run.settings.ros) if ":=" in word)
        self._names = {old: f"/{new.lstrip('/')}" for old, new in rules}
        self.is_recording = True

    @property
    def now_ns(self):
        return self._run.started_unix_ns + self._world.now_ns

    def publish(self, topic, **fields):
        message = build(topic.type_name, fields)
        self._record(topic, bytes(messages().store.serialize_cdr(message, topic.type_name)))

    def publish_reading(self, topic, reading):
        self._record(topic, messages().serialised(reading)[1])

    def seal(self):
        if self._segment:
            self._store.seal(self._segment)
            self._segment = None

    def crash(self):
        """The open segment is never sealed, and the next recorder salvages it."""
        self._segment.flush()
        self._segment.close()
        self._segment = None
        self._store.recover()

    def close(self):
        self.seal()
        self._store.close()

    def _record(self, topic, cdr):
        if topic not in self._channels:
            name = self._names.get(topic.name, f"/{topic.name}")
            latched = topic.delivery is topics.Delivery.LATCHED
            self._channels[topic] = Channel(topic=name, type_name=topic.type_name, latched=latched)
        message = Message(self._channels[topic], schema_of(topic.type_name), self.now_ns, cdr)
        if self.is_recording:
            self._open_segment().write(message)
        self._latched.update(message)

    def _open_segment(self):
        limit_ns = self._run.settings.evidence.segment_s * NS_PER_S
        if self._segment and self.now_ns - self._segment.start_ns > limit_ns:
            self.seal()
        if not self._segment:
            self._segment = self._store.begin(self._run.id)
            for each in self._latched:
                self._segment.write(Message(each.channel, each.schema, self.now_ns, each.cdr))
        return self._segment
