"""Serving our own services, and services whose answer comes later."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from rclpy.qos import QoSProfile

from qualia_core.errors import CorruptFileError, ErrorCode, QualiaError, RefusedError
from qualia_core.missions import refusing_invalid
from qualia_core.storage.database import DISK_ERRORS
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import SERVICE_CODES

QUEUE_DEPTH = 50
Respond = Callable[[Any], None]


@contextmanager
def answering(response: Any) -> Iterator[None]:
    """Fills in the `code` and the `error` of one of our services' responses."""
    code, text = None, ""
    try:
        with refusing_invalid():
            yield
    except RefusedError as error:
        code, text = error.code, str(error)
    except CorruptFileError:  # the node renames the file, and restarts
        raise
    except QualiaError as error:
        code, text = ErrorCode.UNAVAILABLE, str(error)
    except DISK_ERRORS as error:
        code, text = ErrorCode.UNAVAILABLE, f"cannot store that: {error}"
    response.code, response.error = SERVICE_CODES[code], text


class DeferredService:
    """Its requests wait in the middleware's queue until they are taken.

    rclpy defers an answer only in an async callback, which `EventsExecutor` cannot run.
    """

    def __init__(self, node: StackNode, service_type: Any, name: str) -> None:
        self.type, self._ros = service_type, node.unspun_node
        qos = QoSProfile(depth=QUEUE_DEPTH)
        self._service = self._ros.create_service(service_type, name, print, qos_profile=qos)

    def take(self) -> Iterator[tuple[Any, Respond]]:
        """Each waiting request, and the function that answers it."""
        while True:
            with self._service.handle:
                request, header = self._service.handle.service_take_request(self.type.Request)
            if header is None:
                return
            yield request, partial(self._respond, header)

    def destroy(self) -> None:
        self._ros.destroy_service(self._service)

    def _respond(self, header: Any, response: Any) -> None:
        with suppress(RuntimeError):  # the client has gone
            self._service.send_response(response, header)
