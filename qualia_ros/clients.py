"""Blocking calls of the stack's services, for the agent and for commands."""

import threading
import time
from collections.abc import Callable
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.flags import NOT_ARMED_AFTER_HALT, ArmState, ArmSwitch
from qualia_core.state.run import Run
from qualia_ros import topics
from qualia_ros.arm_state import arm_state_from
from qualia_ros.topics import SERVICE_CODES, Service

POLL_S = 0.02
CALL_TIMEOUT_S, MAX_ATTEMPTS = 2.0, 4
DISCOVERY_TIMEOUT_S = 8.0
ANSWER_NS = 200_000_000  # what an answer may take to come back
SAVE_TIMEOUT_S, REGISTRY_TIMEOUT_S = 1800.0, 15.0
_ERROR_CODES = {number: code for code, number in SERVICE_CODES.items()}


class NoAnswerError(RefusedError):
    """`EXPIRED` if a request went unanswered, and `UNAVAILABLE` if nobody offers the service."""

    def __init__(self, code: ErrorCode, node: str) -> None:
        super().__init__(code, f"{node} does not answer")


class Caller:
    """Call it from any thread but its node's. It waits up to `startup_s` for a starting server."""

    def __init__(
        self, run: Run, create_client: Callable[[Service], Any], *, startup_s: float = 0.0
    ) -> None:
        self.run, self.is_closed = run, False
        self._timeout_s = max(startup_s, DISCOVERY_TIMEOUT_S)
        self._create_client, self._lock = create_client, threading.Lock()
        self._clients: dict[Service, Any] = {}

    def call(
        self, node: str, service: Service, *, timeout_s: float = CALL_TIMEOUT_S, **fields: object
    ) -> Any:
        """One attempt. Raises `RefusedError` with the server's error, or `NoAnswerError`."""
        client, done = self.connect(node, service), threading.Event()
        pid, deadline_s = self.run.pid_of(node), time.monotonic() + timeout_s
        future = client.call_async(client.srv_type.Request(**fields))
        future.add_done_callback(lambda _: done.set())
        while not done.wait(5 * POLL_S):
            if self.is_closed or time.monotonic() > deadline_s or self.run.pid_of(node) != pid:
                client.remove_pending_request(future)
                raise NoAnswerError(ErrorCode.EXPIRED, node)
        response = future.result()
        if getattr(response, "error", ""):
            raise RefusedError(_ERROR_CODES[response.code] or ErrorCode.INVALID, response.error)
        if not getattr(response, "success", True):
            raise RefusedError(ErrorCode.CONFLICT, response.message)
        return response

    def retrying(self, attempt: Callable[[], Any]) -> Any:
        """A server that is restarting misses a call. This one must be idempotent."""
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return attempt()
            except RefusedError as error:
                if error.code is not ErrorCode.EXPIRED or self.is_closed:
                    raise
        return attempt()

    def _client(self, service: Service) -> Any:
        with self._lock:
            if service not in self._clients:
                self._clients[service] = self._create_client(service)
            return self._clients[service]

    def connect(self, node: str, service: Service) -> Any:
        """The client, once it has found its server."""
        client, started_s = self._client(service), time.monotonic()
        deadline_s = started_s + DISCOVERY_TIMEOUT_S
        while not client.service_is_ready():
            now_s = time.monotonic()
            if self.run.pid_of(node) and not self.run.heartbeat_of(node):  # it is starting
                deadline_s = min(now_s + DISCOVERY_TIMEOUT_S, started_s + self._timeout_s)
            if self.is_closed or now_s > deadline_s:
                raise NoAnswerError(ErrorCode.UNAVAILABLE, node)
            time.sleep(POLL_S)
        return client


def arm(caller: Caller, asked_ns: int) -> ArmState:
    """Arm the robot, unless it was stopped or disarmed after `asked_ns` on our steady clock."""
    first = caller.retrying(lambda: caller.call("drive", topics.ARM_SINCE))
    # On `drive`'s own clock, which may be another computer's.
    asked_there_ns = first.read_ns - (time.monotonic_ns() - asked_ns) + ANSWER_NS
    halted_here = ArmSwitch(caller.run).read().last_halt_ns > asked_ns
    if halted_here or first.state.last_halt_ns > max(asked_there_ns, 0):
        raise RefusedError(ErrorCode.CONFLICT, NOT_ARMED_AFTER_HALT)
    return arm_state_from(caller.call("drive", topics.ARM_SINCE, read_ns=first.read_ns).state)


def disarm(caller: Caller) -> None:
    _halt(caller, topics.DISARM)


def stop(caller: Caller) -> str:
    """Returns `drive`'s warning, if it has one."""
    return _halt(caller, topics.STOP)


def _halt(caller: Caller, service: Service) -> str:
    try:
        return str(caller.call("drive", service).message)
    except NoAnswerError as error:
        raise RefusedError(
            ErrorCode.UNAVAILABLE,
            f"THE ROBOT HAS NOT CONFIRMED THE {service.name.upper()}. This computer has halted "
            f"its missions, and will send the {service.name} again when the link is back",
        ) from error


def save_map(caller: Caller, name: str, force: bool) -> str:
    """Returns the folder to which a replaced map was moved, if one was."""
    saved = caller.call("map", topics.SAVE_MAP, timeout_s=SAVE_TIMEOUT_S, name=name, force=force)
    return str(saved.backup)


def call_registry(caller: Caller, service: Service, **fields: object) -> str:
    """Returns its JSON."""
    return str(caller.call("registry", service, timeout_s=REGISTRY_TIMEOUT_S, **fields).json)
