"""One process of the stack: its main loop, parameters, clock, steady timers and heartbeat."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

from rclpy.duration import Duration
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy

from qualia_core.sensors.cloud_to_scan import FLATTENED
from qualia_core.settings import Settings
from qualia_core.state.private_paths import PrivatePaths
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import FOLDER
from qualia_ros import cdr, convert, topics
from qualia_ros.base_node import HIDDEN_NODE_OPTIONS, BaseNode, SideNode, deliver_decoded
from qualia_ros.batches import Batch
from qualia_ros.executor import Executor
from qualia_ros.health import HEARTBEAT_S, STALL_TIMEOUT_S, HealthTracker
from qualia_ros.parameters import READ_ONLY_CLOCK, parameters_of
from qualia_ros.timers import Timers
from qualia_ros.topic_monitor import CHECK_PERIOD_S, TopicMonitor, TrafficFiles
from qualia_ros.topics import Service, Topic, interface

Value = TypeVar("Value")
BATCH_S = 1.0  # of the robot's time
PARKED_REPEAT_S, PARKED_TIMEOUT_S = 5.0, 12.0
AWAKE_S = 5.0


class StackNode(BaseNode):
    """One process of the stack. Its callbacks and timers all run on the main thread.

    While the robot is parked it may doze: it takes the sensors' streams in one batch a second, and
    its timers run no faster than that. Other topics and services are served at once.
    """

    follows_clock: ClassVar[bool] = False
    """Whether `now_ns` follows `/clock` under simulated time. Following it costs wake-ups."""
    sections: ClassVar[tuple[str, ...]] = ()
    """The settings that it declares as parameters, beside `ros`."""

    def __init__(self, name: str, run: Run) -> None:
        self._on_sim_time = self.follows_clock and run.settings.ros.use_sim_time
        self._traffic = TrafficFiles(FOLDER / run.shm_name, name)
        parameters = list(parameters_of(run.settings, ("ros", *self.sections)))
        use_sim_time = Parameter("use_sim_time", value=run.settings.ros.use_sim_time)
        super().__init__(
            name,
            run,
            TopicMonitor(self._traffic.own()),
            parameter_overrides=[use_sim_time, *(parameter for parameter, _ in parameters)],
        )
        self.ros.declare_parameters("", [(p.name, p.value, about) for p, about in parameters])
        self.ros.set_descriptor(use_sim_time.name, READ_ONLY_CLOCK)
        for time_source in list(self.ros.subscriptions):  # rclpy's costs several times ours
            self.ros.destroy_subscription(time_source)
        self._clock_ns = 0
        if self._on_sim_time:
            on_clock = partial(deliver_decoded, topics.CLOCK, cdr.clock_ns, self._on_clock)
            qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            clock_type = interface(topics.CLOCK.type_name)
            clock = self.ros.create_subscription(
                clock_type, topics.CLOCK.name, on_clock, qos, raw=True
            )
            if self.is_batched(topics.ODOM):
                self.ros.batched[clock] = Batch.CLOCK
        self.health_tracker, self._restarts = HealthTracker(), run.restarts_of(name)
        self._private_paths = PrivatePaths.of(run.home)
        self._executor = Executor()
        self._executor.add_node(self.ros)
        self._side_nodes: list[SideNode] = []
        self._timers = Timers()
        self._soon: deque[Callable[[], object]] = deque()
        self.batch_s = BATCH_S / max(run.speed if run.source == "sim" else 1, 1)
        self._parked_until_s, self._awake_until_s = -math.inf, time.monotonic() + AWAKE_S
        self.every(self.batch_s, self._deliver_batch)  # first, since the others use it
        self._diagnostics = self.publisher(topics.DIAGNOSTICS)
        self.every(HEARTBEAT_S, self._publish_health)
        self.every(CHECK_PERIOD_S, self._check_traffic)

    @staticmethod
    def warm_up(settings: Settings) -> None:
        """Slow preparation, done before the node joins the graph."""

    @property
    def will_restart(self) -> bool:
        """Whether a launcher would start it again, if it exited now."""
        return self.name in self.run.nodes and not self.run.is_ending()

    def problem(self) -> str:
        """Why this node is degraded, if it is."""
        return ""

    def halt(self) -> None:
        """Called first at shutdown, before waiting for other nodes."""

    def finish(self) -> None:
        """Called at shutdown, after the nodes in `outlives` have exited. Save output here."""

    def now_ns(self) -> int:
        """The clock for control: simulated time if there is any, else the steady clock."""
        return self._clock_ns if self._on_sim_time else time.monotonic_ns()

    def stamp_ns(self) -> int:
        """ROS time, for a message's header."""
        return self._clock_ns if self._on_sim_time else time.time_ns()

    def arrived_ns(self) -> int:
        """When the message that is being handled came, on the steady clock."""
        return self.ros.arrived_ns or time.monotonic_ns()

    @property
    def is_dozing(self) -> bool:
        return self.ros.is_batching

    def follow_parking(self) -> None:
        """From now on, doze whenever `drive` says that the robot is parked."""
        self.subscribe(topics.PARKED, lambda message: self.on_parked(message.data))

    def on_parked(self, parked: bool) -> None:
        """Unless it is repeated it lapses, since `drive` may have gone."""
        self._parked_until_s = time.monotonic() + PARKED_TIMEOUT_S if parked else -math.inf

    def stay_awake(self, duration_s: float = AWAKE_S) -> None:
        """Work at full rate for this long, from the end of the present callback."""
        self._awake_until_s = max(self._awake_until_s, time.monotonic() + duration_s)

    def serve(self, service: Service, handler: Callable[[Any, Any], Any]) -> Any:
        def wake_and_handle(request: Any, response: Any) -> Any:
            self.stay_awake()
            self._doze_or_wake()
            return handler(request, response)

        return super().serve(service, wake_and_handle)

    def soon(self, callback: Callable[[], object]) -> None:
        """Run a callback on the main thread, after the present one. Any thread may call this."""
        self._soon.append(callback)
        self._executor.create_task(lambda: None)  # which wakes it

    def on_main_thread(self, function: Callable[[], Value]) -> "Future[Value]":
        """As `soon`, with the function's result or its error."""
        future: Future[Value] = Future()

        def call() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self.soon(call)
        return future

    def every(
        self, period_s: float, callback: Callable[[], object], parked_s: float | None = None
    ) -> Callable[[], None]:
        """A timer on the steady clock. Returns a function that cancels it.

        While the node dozes, its period is `parked_s`, or else at least `batch_s`.
        """
        return self._timers.add(period_s, partial(self._ignoring_disk_errors, callback), parked_s)

    def side_node(self, suffix: str) -> SideNode:
        """A hidden node, `_<name>_<suffix>`, spun from this one's first `spin_once` until shutdown.

        An error in one of its callbacks is raised on the main thread.
        """
        self._side_nodes.append(SideNode(f"_{self.name}_{suffix}", self.run, self.topic_monitor))
        return self._side_nodes[-1]

    @cached_property
    def unspun_node(self) -> Any:
        """A hidden rclpy node that no executor serves."""
        return BaseNode(
            f"_{self.name}_deferred", self.run, self.topic_monitor, **HIDDEN_NODE_OPTIONS
        ).ros

    def subscribe_to_either_twist(
        self, topic: Topic, callback: Callable[[Topic, Any], object], raw: bool = False
    ) -> None:
        """Subscribe as `Twist` or `TwistStamped`, whichever the topic's publishers use."""
        subscriptions: dict[str, Any] = {}

        def match() -> None:
            offered = twist_types(self.publishers_of(topic))
            if offered and not offered & subscriptions.keys():
                if subscriptions:
                    self.ros.destroy_subscription(subscriptions.popitem()[1])
                    return  # DDS refuses a second type until the executor has let go of the first
                typed = replace(topic, type_name=min(offered))
                subscriptions[typed.type_name] = self.subscribe(
                    typed, lambda message: callback(typed, message), raw
                )

        self.every(HEARTBEAT_S, match, parked_s=HEARTBEAT_S)

    def subscribers_of(self, topic: Topic) -> set[str]:
        """The discovered nodes that subscribe to a topic, or to its flattened scans."""
        name = self.ros.resolve_topic_name(topic.name)
        names = (name, name + FLATTENED) if topic is topics.SCAN else (name,)
        return {
            info.node_name for n in names for info in self.ros.get_subscriptions_info_by_topic(n)
        }

    def is_recorded(self) -> bool:
        """Whether the recorder, if there is one, has been discovered on every recorded topic."""
        apart = (*topics.EITHER_TWIST, *[topics.MAP] * self.run.has_fixed_map)
        wanted = (t for t in topics.TOPICS if t.recorded and t not in apart)
        return not self.run.pid_of("recorder") or all(
            "recorder" in self.subscribers_of(t) for t in wanted
        )

    def client(self, service: Service) -> Any:
        return self.ros.create_client(interface(service.type_name), service.name)

    def request_sender(self, service: Service) -> Callable[..., None]:
        """A function that sends a request and does not wait: repeat it until it takes effect."""
        client = self.client(service)
        pending: list[Any] = []

        def call(**fields: object) -> None:
            if pending:
                client.remove_pending_request(pending.pop())
            pending.append(client.call_async(client.srv_type.Request(**fields)))

        return call

    def spin_once(self, timeout_s: float = math.inf) -> None:
        """Wait for messages until the next timer's deadline, and run what is ready."""
        for side in self._side_nodes:
            side.start()
            if side.error:
                raise side.error
        self._doze_or_wake()
        until_due_s = self._timers.latest_s - time.monotonic()
        self._executor.spin_once(timeout_sec=max(min(until_due_s, timeout_s), 1e-4))
        self._doze_or_wake()
        while self._soon:
            self._ignoring_disk_errors(self._soon.popleft())
        self._timers.run_due()

    def step(self) -> None:
        """One iteration of the node's main loop."""
        self.spin_once()

    def shutdown(self, timeout_s: float = 0.5) -> None:
        """Destroy the node, once its last messages have been acknowledged."""
        for side in self._side_nodes:
            side.shutdown()
        deadline_s = time.monotonic() + timeout_s
        for publisher in self.ros.publishers:
            if publisher is not self._diagnostics and "parameter_events" not in publisher.topic:
                remaining_s = max(deadline_s - time.monotonic(), 0)
                publisher.wait_for_all_acked(Duration(seconds=remaining_s))
        self._executor.shutdown()
        self.ros.destroy_node()
        # Whatever is left keeps the middleware's threads running, and they would race the exit.
        for action_server in tuple(self.ros.waitables):
            action_server.destroy()
        if "unspun_node" in vars(self):
            self.unspun_node.destroy_node()

    def _doze_or_wake(self) -> None:
        dozes = self._awake_until_s < time.monotonic() < self._parked_until_s
        if dozes and not self.is_dozing:
            self._timers.slow_down(self.batch_s)
            self.ros.start_batching()
        elif self.is_dozing and not dozes:
            self._timers.speed_up()
            self.ros.stop_batching()

    def _deliver_batch(self) -> None:
        if self.is_dozing:
            self.ros.deliver_batch()

    def _on_clock(self, clock_ns: int) -> None:
        self._clock_ns = clock_ns

    def _check_traffic(self) -> None:
        subscribed = self.subscribed().union(*(side.subscribed() for side in self._side_nodes))
        others = self._traffic.others()
        self._traffic.write(self.topic_monitor.check(subscribed, others, time.monotonic_ns()))

    def _publish_health(self) -> None:
        disk_problem, at_s = self._disk_problem
        problem = self.problem() or (
            disk_problem if time.monotonic() - at_s < STALL_TIMEOUT_S else ""
        )
        if self._on_sim_time and not self.now_ns():
            problem = "use_sim_time is on, but nothing has arrived on /clock"
        health = self.health_tracker.evaluate(problem, time.monotonic_ns())
        if not_receiving := self.topic_monitor.problem():
            health.status, health.reason = "stalled", not_receiving
        health.reason = self._private_paths.hide(health.reason)  # any reader of the page sees it
        health.pid, health.rate_hz = os.getpid(), self.health_tracker.rate_hz(time.monotonic_ns())
        health.restarts, health.restarted_at = self._restarts.count, self._restarts.last_at
        self._diagnostics.publish(convert.diagnostics(self.ros.get_name(), health, self.stamp_ns()))


def twist_types(endpoints: Iterable[Any]) -> set[str]:
    return {info.topic_type for info in endpoints} & {topics.TWIST, topics.TWIST_STAMPED}
