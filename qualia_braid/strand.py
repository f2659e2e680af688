"""A strand's client. Events go through an outbox on disk, so none is lost if the agent is down."""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx
import msgpack

from qualia_braid.endpoint import Endpoint
from qualia_braid.events import Event
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.state.corruption import move_corrupt_file
from qualia_core.storage.files import write_atomically

FORMAT_VERSION = 1
MIN_RETRY_S, MAX_RETRY_S = 0.05, 1.0
PERMANENT_STATUSES = {400, 409, 413, 422}
MAX_WAITING, MAX_REFUSED = 10_000, 100


class Strand:
    """Posts events to the agent in order, at least once, from a thread of its own.

    Each carries an `Idempotency-Key`, so the agent folds it exactly once. They stay in the outbox
    while `has_agent` is false. For an agent on another machine, give its printed link.
    """

    def __init__(
        self, outbox: Path, agent_url: str, has_agent: Callable[[], bool] = lambda: True
    ) -> None:
        outbox.mkdir(parents=True, exist_ok=True)
        self._outbox = outbox
        self._agent, self._has_agent = Endpoint.parse(agent_url), has_agent
        self._changed = threading.Condition()
        self._waiting = sorted(outbox.glob("*.msgpack"))
        self._last_number = max(
            (int(path.name[:12]) for path in outbox.glob("[0-9]" * 12 + ".*")), default=0
        )
        for path in sorted(outbox.glob("*.refused"))[:-MAX_REFUSED]:
            path.unlink()
        self._dropped = 0
        for path in self._waiting:
            with suppress(CorruptFileError):
                _read_entry(path)  # reject a newer format now, not later in the thread
        self.problem = ""
        """Why events are waiting, if they are."""
        self._closed = False
        threading.Thread(target=self._deliver, name="strand", daemon=True).start()

    def report(self, event: Event, key: str | None = None) -> None:
        """Return once the event is on disk. Reports that share a key count as one."""
        key = key or uuid.uuid4().hex
        entry = {"version": FORMAT_VERSION, "key": key, "event": event.model_dump()}
        with self._changed:
            self._last_number += 1
            path = self._outbox / f"{self._last_number:012}.msgpack"
            write_atomically(path, msgpack.packb(entry))
            self._waiting.append(path)
            if len(self._waiting) > MAX_WAITING:  # keep the oldest: it may be in flight
                self._waiting.pop(1).unlink(missing_ok=True)
                self._dropped += 1
            self._changed.notify_all()

    def close(self, timeout_s: float = 2.0) -> None:
        """Wait briefly for the outbox to empty. What is left is sent at the next start."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting and self._has_agent()), timeout_s)
            self._closed = True
            self._changed.notify_all()

    def _deliver(self) -> None:
        retry_s = MIN_RETRY_S
        with httpx.Client(**self._agent.options(), timeout=5) as client:
            while path := self._next():
                try:
                    self.problem = self._post(client, path)
                except FileNotFoundError:
                    self.problem = ""
                except OSError as error:
                    self.problem = f"events are waiting: {error}"
                with self._changed:
                    if self.problem:
                        self._changed.wait(retry_s)
                        retry_s = min(2 * retry_s, MAX_RETRY_S)
                    else:
                        self._waiting.remove(path)
                        self._changed.notify_all()
                        retry_s = MIN_RETRY_S

    def _next(self) -> Path | None:
        with self._changed:
            while not (self._closed or (self._waiting and self._has_agent())):
                self._changed.wait(MAX_RETRY_S if self._waiting else None)
            return None if self._closed else self._waiting[0]

    def _post(self, client: httpx.Client, path: Path) -> str:
        """Post one outbox entry. Returns why it must be retried, or an empty string."""
        try:
            key, event = _read_entry(path)
            status = client.post("braid", json=event, headers={"Idempotency-Key": key}).status_code
        except httpx.HTTPError:
            dropped = f", and {self._dropped:,} were dropped" if self._dropped else ""
            return f"events are waiting{dropped}: the agent is unreachable"
        except CorruptFileError as error:
            move_corrupt_file(error)
            return ""
        if status == httpx.codes.OK:
            path.unlink()
        elif status in PERMANENT_STATUSES:  # keep the file, but unblock the queue
            path.rename(path.with_suffix(".refused"))
        else:
            return f"events are waiting: the agent answers {status}"
        return ""


def _read_entry(path: Path) -> tuple[str, object]:
    try:
        entry = msgpack.unpackb(path.read_bytes())
        if entry["version"] > FORMAT_VERSION:
            raise QualiaError(f"{path} is from a newer Qualia: upgrade, or use another home")
        return entry["key"], entry["event"]
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptFileError(path, "it is not an event") from error
