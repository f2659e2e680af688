"""A first pass through a bag, and the choice of its lidar, its odometry and its tf tree."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from qualia_core.errors import QualiaError
from qualia_core.logs.containers import Record
from qualia_core.logs.decoding import ODOMETRY, SCAN, TF, decode, type_of
from qualia_core.sensors.readings import Odometry, RawScan, Transform

MAP_FRAME = "map"
STILL_M = 1e-3


@dataclass
class Edge:
    """A tf edge through a whole bag: a static one's last value, or any other's first."""

    transform: Transform
    topic: str
    changes: bool = False
    travels: bool = False

    def update(self, later: Transform) -> None:
        first = self.transform
        if later.static:
            self.transform = later
        elif (later.translation, later.rotation) != (first.translation, first.rotation):
            self.changes = True
            self.travels |= math.dist(later.translation[:2], first.translation[:2]) > STILL_M


@dataclass
class BagIndex:
    """What a bag holds. `scans` and `odometry` keep each topic's first message."""

    scans: dict[str, RawScan] = field(default_factory=dict)
    odometry: dict[str, Odometry] = field(default_factory=dict)
    edges: dict[tuple[str, str, str], Edge] = field(default_factory=dict)
    """By topic, frame and child frame."""
    places: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Where each topic's first and last records lie among all of them."""
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Iterable[Record]) -> "BagIndex":
        survey = cls()
        for place, record in enumerate(records):
            name, kind = record.topic.name, type_of(record.topic)
            survey.places[name] = survey.places.get(name, (place,))[0], place
            survey.counts[name] = survey.counts.get(name, 0) + 1
            first_scan = kind == SCAN and name not in survey.scans
            if kind == TF or first_scan or (kind == ODOMETRY and name not in survey.odometry):
                survey._note(name, record)
        return survey

    def _note(self, topic: str, record: Record) -> None:
        for reading in decode(record) or ():
            if isinstance(reading, RawScan):
                self.scans[topic] = reading
            elif isinstance(reading, Odometry):
                self.odometry[topic] = reading
            elif edge := self.edges.get(key := (topic, reading.frame, reading.child_frame)):
                edge.update(reading)
            else:
                self.edges[key] = Edge(reading, topic)

    def edges_beside(self, scan_topic: str) -> list[Edge]:
        """One robot's tree: two robots in namespaces often give their frames the same names."""
        topics = {edge.topic for edge in self.edges.values()}
        static = {topic for topic in topics if topic.endswith("_static")}
        own = beside(scan_topic, static) + beside(scan_topic, topics - static)
        return [edge for edge in self.edges.values() if edge.topic in own]


def beside(scan_topic: str, topics: Iterable[str]) -> list[str]:
    """The topics in the innermost namespace around the lidar that has any."""
    topics = sorted(topics)
    namespace = scan_topic.strip("/").split("/")[:-1]
    for depth in range(len(namespace), 0, -1):
        if inside := [t for t in topics if t.strip("/").split("/")[:depth] == namespace[:depth]]:
            return inside
    return [topic for topic in topics if "/" not in topic.strip("/")] or topics


def named(topics: Iterable[str], name: str, what: str) -> str:
    """The topic that a user means, with or without its slash or its namespace."""
    topics = sorted(topics)
    matches = _called(topics, name)
    if len(matches) != 1:
        choices = ", ".join(matches or topics) or "none"
        problem = "several" if matches else "no"
        raise QualiaError(f"{problem} {what} topics are called {name}; the log has: {choices}")
    return matches[0]


def preferred(topics: Sequence[str], usual: str, what: str) -> str:
    """The only topic, or the one with the usual name."""
    matches = _called(topics, usual) or list(topics)
    if len(matches) > 1:
        raise QualiaError(
            f"the log has several {what} topics ({', '.join(sorted(topics))}): "
            f"choose one with --{usual}-topic, or the setting ros.{usual}_topic"
        )
    return matches[0]


def _called(topics: Sequence[str], name: str) -> list[str]:
    name = name.strip("/")
    exact = [topic for topic in topics if topic.strip("/") == name]
    return exact or [topic for topic in topics if topic.endswith(f"/{name}")]
