"""The `recorder` node.

Reads every recorded topic of the table, the sensors' and those of `evidence.topics`, raw. Writes
`HOME/evidence/RUN/` and `run_info`, and reports each seal.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import String

from qualia_arena_recorder import payloads
from qualia_arena_recorder.activity import Activity, Cause
from qualia_arena_recorder.policy import MAP_PERIOD_S, RecordingPolicy, is_own_logger
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.redaction import Redactor, run_info
from qualia_arena_recorder.schemas import schema_of
from qualia_arena_recorder.segment import Channel, Message
from qualia_arena_recorder.store import EvidenceStore, flush_request
from qualia_arena_recorder.thinning import Thinner
from qualia_braid.strand import Strand
from qualia_core.errors import QualiaError
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_ros import cdr as decoders
from qualia_ros import convert, topics
from qualia_ros.lidar_subscription import LidarSubscription
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import Delivery, Topic, interface

QUEUE_DEPTH = 2000  # messages per topic that DDS queues while the node is busy
LISTED_QUEUE_DEPTH = 200  # the user's topics may be images
MAX_MAP_CELLS = 4_000_000
"""A larger saved map is recorded in larger cells, since each segment repeats it."""
EVENT_TOPICS = (topics.BRAID_EVENTS, topics.LOGS, topics.PICTURES, topics.WAYPOINT_RESULTS)
"""Latched only for late joiners: repeating one in each segment would duplicate the event."""
HISTORY_TOPICS = (topics.MISSION, topics.BRAID_EVENTS, topics.WAYPOINT_RESULTS)
LARGE_TOPICS = (topics.MAP, topics.PICTURES)
OWN_TOPICS = frozenset(topic.name for topic in topics.TOPICS)
"""Their text may quote a path. The user's topics are recorded as they come."""
DRIVE_STATE_AT = 28  # in a `DriveStatus`, after the stamp and the command


class RecorderNode(StackNode):
    sections = ("evidence",)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._strand = Strand(run.home.outbox(name), run.settings.agent.address, run.has_agent)
        restarted = run.evidence_folder.exists()
        self._store = EvidenceStore(run.home)
        self._store.catalog.check()
        saved = self.publisher(topics.PICTURES_SAVED)
        self._recorder = Recorder(
            *(self._store, run.id, self.settings.evidence, self._strand.report, self.warn),
            on_picture_saved=lambda sha256: saved.publish(String(data=sha256)),
        )
        self._channels: dict[tuple[str, str], tuple[Channel, str]] = {}
        self._redact = Redactor(run.home)
        # Stamps advance with the steady clock, so they stay in order if the wall clock steps.
        self._epoch_ns = run.started_unix_ns - run.started_steady_ns
        resolved = self.ros.resolve_topic_name
        events = {resolved(topic.name) for topic in EVENT_TOPICS}
        self._thinner = Thinner(self._recorder, resolved(payloads.THINNED_TOPIC), events)
        self._thins = self.settings.evidence.thin_when_idle and run.source != "player"
        self._activity = Activity(self._thinner.wake, self._now_ns())
        self._policy = RecordingPolicy(
            self._recorder, partial(self._record, topics.MAP), self._activity.on_incident
        )
        self._drive_state, self._flush_request = b"", flush_request(run)

        callbacks: dict[Topic, Callable[[bytes], None]] = {
            topics.MAP: self._policy.on_map,
            topics.MISSION: self._on_mission,
            topics.DRIVE_STATUS: self._on_drive,
            topics.LOGS: self._on_log,
            topics.ODOM: self._on_odometry,
            topics.POSE: self._on_pose,
            topics.DIAGNOSTICS: self._on_diagnostics,
            topics.HAZARD: partial(self._on_flag, topics.HAZARD, Cause.HAZARD),
            topics.LOST: partial(self._on_flag, topics.LOST, Cause.LOCALIZATION),
            topics.INITIAL_POSE: partial(self._on_event, topics.INITIAL_POSE, Cause.LOCALIZATION),
            topics.MODEL_ALARM: partial(self._on_event, topics.MODEL_ALARM, Cause.ALARM),
            topics.PICTURES: partial(self._on_action, topics.PICTURES),
            topics.WAYPOINT_RESULTS: partial(self._on_action, topics.WAYPOINT_RESULTS),
        }
        for topic in topics.TOPICS:
            deep = topic if topic in LARGE_TOPICS else replace(topic, depth=QUEUE_DEPTH)
            if restarted and topic in HISTORY_TOPICS:
                deep = replace(deep, delivery=Delivery.RELIABLE)  # their history is on disk
            if topic in topics.EITHER_TWIST:
                self.subscribe_to_either_twist(deep, self._record, raw=True)
            elif topic is topics.MAP and run.has_fixed_map:
                grid = given_map.overview(run, MAX_MAP_CELLS)
                message = convert.occupancy_grid(0, self.settings.ros.map_frame, grid)
                self._policy.on_map(serialize_message(message))
            elif topic.recorded and topic is not topics.SCAN:
                self.subscribe(deep, callbacks.get(topic) or partial(self._record, topic), raw=True)
        listed = [self.ros.resolve_topic_name(name) for name in self.settings.evidence.topics]
        ours = {self.ros.resolve_topic_name(t.name) for t in topics.TOPICS if t.recorded}
        for topic in topics.lidars(self.settings.ros).values():
            ours.add(name := self.ros.resolve_topic_name(topic.name))
            deep = replace(topic, depth=QUEUE_DEPTH)
            LidarSubscription(self, deep, self._subscribe, takes_clouds=name in listed)
        for topic in _other_sensors(run):
            if (name := self.ros.resolve_topic_name(topic.name)) not in ours:
                self._subscribe(replace(topic, depth=QUEUE_DEPTH))
                ours.add(name)
        # A profile may list sensors that its simulation or its replay lacks.
        missing = "nobody publishes it" if run.source == "robot" else ""
        self._unsubscribed = {name: missing for name in listed if name not in ours}
        self._lists_moving = resolved(topics.MOVING_OBSTACLES.name) in listed
        self._running: set[str] = set()
        self._moving: Any = None

        self.publisher(topics.RUN_INFO).publish(String(data=run_info(run)))
        self.every(MAP_PERIOD_S, self._policy.flush_map)
        self.every(0.5, self._subscribe_to_listed_topics)
        self.every(0.5, self._thin_if_idle)

    def is_batched(self, topic: Topic) -> bool:
        """All that it records, so that the log's times stay in order."""
        return topic is not topics.PARKED

    def problem(self) -> str:
        if failure := self._recorder.failure:
            raise failure
        problems = [
            self._recorder.problem,
            self._recorder.check_drops(time.monotonic()),
            self._strand.problem,
            *(f"not recording {name}: {why}" for name, why in self._unsubscribed.items() if why),
        ]
        return "; ".join(filter(None, problems))

    def finish(self) -> None:
        self._thinner.wake()
        self._policy.flush_map()
        self._recorder.close()
        self._strand.close()
        self._store.close()
        if failure := self._recorder.failure:
            raise failure
        if dropped := self._recorder.dropped:
            self.warn(f"{dropped:,} messages were dropped")
        if problem := self._recorder.problem:
            self.log_error(problem)
        else:
            self.log_info(f"evidence sealed in {self.run.evidence_folder}")

    def _subscribe(self, topic: Topic) -> Any:
        return self.subscribe(topic, partial(self._record, topic), raw=True)

    def _now_ns(self) -> int:
        return self._epoch_ns + self.arrived_ns()

    def _record(self, topic: Topic, cdr: bytes) -> None:
        if (key := (topic.name, topic.type_name)) not in self._channels:
            latched = topic.delivery is Delivery.LATCHED and topic not in EVENT_TOPICS
            name = self.ros.resolve_topic_name(topic.name)
            channel = Channel(topic=name, type_name=topic.type_name, latched=latched)
            self._channels[key] = channel, schema_of(topic.type_name)
        message = Message(*self._channels[key], self._now_ns(), cdr)
        self._thinner.offer(self._redact(message) if topic.name in OWN_TOPICS else message)

    def _thin_if_idle(self) -> None:
        if self._flush_request.exists():
            self._activity.on_action(self._now_ns())
            self._recorder.once_flushed(partial(self._flush_request.unlink, missing_ok=True))
        elif self._thins and self._activity.is_idle(now_ns := self._now_ns()):
            self._thinner.idle(now_ns)

    def _on_action(self, topic: Topic, cdr: bytes) -> None:
        self._activity.on_action(self._now_ns())
        self._record(topic, cdr)

    def _on_event(self, topic: Topic, cause: Cause, cdr: bytes) -> None:
        self._record(topic, cdr)
        self._activity.on_event(cause, self._now_ns())

    def _on_flag(self, topic: Topic, cause: Cause, cdr: bytes) -> None:
        self._record(topic, cdr)
        self._activity.on_state(cause, cdr[4:5], self._now_ns())

    def _on_diagnostics(self, cdr: bytes) -> None:
        self._record(topics.DIAGNOSTICS, cdr)
        if status := payloads.first_status(cdr):
            self._activity.on_state(Cause.HEALTH, status[1], self._now_ns(), of=status[0])

    def _on_odometry(self, cdr: bytes) -> None:
        self._record(topics.ODOM, cdr)
        with suppress(*decoders.DECODE_ERRORS):
            self._activity.on_odometry(lambda: decoders.odometry(cdr).pose, self._now_ns())

    def _on_pose(self, cdr: bytes) -> None:
        self._record(topics.POSE, cdr)
        with suppress(*decoders.DECODE_ERRORS):
            self._activity.on_pose(lambda: decoders.pose(cdr).pose, self._now_ns())

    def _on_mission(self, cdr: bytes) -> None:
        mission = _decoded(topics.MISSION, cdr)
        self._policy.before_mission(mission.status)
        self._record(topics.MISSION, cdr)
        self._activity.on_mission(mission.id, mission.status, self._now_ns())
        self._policy.on_mission(mission.id, mission.status, self._now_ns())
        (self._running.add if mission.status == "running" else self._running.discard)(mission.id)
        self.soon(self._follow_moving_obstacles)

    def _follow_moving_obstacles(self) -> None:
        """Only while a mission runs, since a subscriber to them keeps the robot from parking."""
        is_wanted = bool(self._running) and not self._lists_moving
        if is_wanted and not self._moving:
            self._moving = self._subscribe(replace(topics.MOVING_OBSTACLES, depth=QUEUE_DEPTH))
        elif self._moving and not is_wanted:
            self.ros.destroy_subscription(self._moving)
            self._moving = None

    def _on_drive(self, cdr: bytes) -> None:
        self._record(topics.DRIVE_STATUS, cdr)
        if (state := cdr[DRIVE_STATE_AT:]) != self._drive_state:  # decoding is slow
            status = _decoded(topics.DRIVE_STATUS, cdr)
            self._drive_state = state
            self._policy.on_drive_status(status.code, self._now_ns())
            self._activity.on_state(Cause.GUARD, status.code, self._now_ns())
        if payloads.commands_motion(cdr):
            self._activity.on_action(self._now_ns())

    def _on_log(self, cdr: bytes) -> None:
        if is_own_logger(_decoded(topics.LOGS, cdr).name, self.ros.get_namespace()):
            self._record(topics.LOGS, cdr)

    def _subscribe_to_listed_topics(self) -> None:
        """Subscribe to each with the strongest QoS that all of its publishers offer."""
        for name in list(self._unsubscribed):
            if not (publishers := self.ros.get_publishers_info_by_topic(name)):
                continue
            offers, type_name = [p.qos_profile for p in publishers], publishers[0].topic_type
            delivery = Delivery.SENSOR
            if all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers):
                latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
                delivery = Delivery.LATCHED if latched else Delivery.RELIABLE
            topic = Topic(name, type_name, delivery, LISTED_QUEUE_DEPTH)
            try:
                schema_of(type_name)
                self._subscribe(topic)
            except (QualiaError, ImportError):
                self._unsubscribed[name] = f"its type, {type_name}, is not installed"
            else:
                del self._unsubscribed[name]


def _other_sensors(run: Run) -> Iterator[Topic]:
    """Those beside the lidars. A depth camera's clouds are left out: they are too large."""
    obstacles = run.settings.obstacles
    if gyro := topics.gyro(run.settings.ros, playing=run.source == "player"):
        yield gyro
    if obstacles.topics:
        yield topics.NEAR_OBSTACLES
    yield from (Topic(name, topics.LASER_SCAN, Delivery.SENSOR) for name in obstacles.scan_topics)
    yield from (Topic(name, topics.RANGE, Delivery.SENSOR) for name in obstacles.range_topics)


def _decoded(topic: Topic, cdr: bytes) -> Any:
    return deserialize_message(cdr, interface(topic.type_name))
