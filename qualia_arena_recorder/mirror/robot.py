"""The mirror's HTTP client. It reads no answer past its bound, and outlasts a cut connection."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter

from qualia_arena_recorder.mirror.protocol import MAX_ROWS, Head, Row, SignedHead, signed_text
from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.receipts import Receipt, Seal, fingerprint_of, is_signed_by, load_key
from qualia_braid.endpoint import Endpoint, raise_if_untrusted
from qualia_core.errors import QualiaError

Result = TypeVar("Result")
RETRY_WAITS_S = (0.2, 1.0, 3.0, 8.0)
"""Between attempts in a row that bring nothing."""
TIMEOUT_S = 20.0
MAX_ANSWER_BYTES, MAX_ERROR_BYTES = 16_000_000, 4096
_PASSING = (429, 502, 503, 504)
_ROWS = TypeAdapter(list[Row])


class Download(Enum):
    COMPLETE = auto()
    ABSENT = auto()
    OTHER_SIZE = auto()


@dataclass(frozen=True)
class Proof:
    """A head that was signed just now, by whoever holds the key with this fingerprint."""

    fingerprint: str
    key: str
    head: Head
    expired: list[Receipt]


class _PassingError(QualiaError):
    """The same request may work later."""


class RobotClient:
    def __init__(self, endpoint: Endpoint, max_bytes_per_s: float | None = None) -> None:
        self.address, self._max_bytes_per_s = endpoint.address, max_bytes_per_s
        self._http = httpx.Client(**endpoint.options(), timeout=TIMEOUT_S)
        self._http.headers["Accept-Encoding"] = "identity"
        self.downloaded_bytes = 0
        self._has_answered, self._next_read_s = False, 0.0

    def close(self) -> None:
        self._http.close()

    def challenge(self) -> Proof:
        challenge = secrets.token_hex(32)
        answer = self._retrying(lambda: self._read("evidence/head", challenge=challenge))
        try:
            signed = SignedHead.model_validate_json(answer)
            head = Head.model_validate_json(signed.body)
        except ValueError:
            raise self.wrong("its evidence head cannot be read") from None
        key = load_key(signed.key.encode())
        if not key or not is_signed_by(key, signed_text(signed.body), signed.signature):
            raise self.wrong("its signature of the challenge is not valid")
        if head.challenge != challenge:
            raise self.wrong("it signed another challenge, so the answer may be an old one")
        return Proof(fingerprint_of(key), signed.key, head, signed.expired)

    def rows(self, wanted: Ranges) -> Iterator[Row]:
        """Those that the robot's catalog has, in order."""
        for first, last in wanted.root:
            while first <= last:
                for row in (page := self._page(first, last)):
                    if not first <= row.sequence <= last:
                        raise self.wrong("it sent receipts that were not asked for")
                    first = row.sequence + 1
                    yield row
                if len(page) < MAX_ROWS:
                    break

    def download(self, seal: Seal, target: Path, on_bytes: Callable[[int], None]) -> Download:
        """Append what `target` lacks of a segment. `on_bytes` is told the size so far."""
        return self._retrying(lambda: self._append(seal, target, on_bytes))

    def wrong(self, why: str) -> QualiaError:
        return QualiaError(f"the agent at {self.address} answered wrongly: {why}")

    def _page(self, first: int, last: int) -> list[Row]:
        answer = self._retrying(lambda: self._read("evidence/receipts", first=first, last=last))
        try:
            return _ROWS.validate_json(answer)
        except ValueError:
            raise self.wrong("its receipts cannot be read") from None

    def _append(self, seal: Seal, target: Path, on_bytes: Callable[[int], None]) -> Download:
        with target.open("ab", buffering=0) as file:
            if (size := file.tell()) >= seal.size_bytes:
                return Download.COMPLETE
            headers = {"Range": f"bytes={size}-"} if size else {}
            with self._get(f"evidence/segments/{seal.name}", (404, 416), headers=headers) as answer:
                if answer.is_error:
                    return Download.ABSENT if answer.status_code == 404 else Download.OTHER_SIZE
                at = size if answer.status_code == 206 else 0  # a proxy may ignore the range
                remaining = str(seal.size_bytes - at)
                if answer.headers.get("content-length", remaining) != remaining:
                    return Download.OTHER_SIZE
                for block in answer.iter_raw():
                    if (at := at + len(block)) > seal.size_bytes:
                        return Download.OTHER_SIZE
                    while size < at:
                        written = file.write(block[size - at :])
                        size += written
                        self.downloaded_bytes += written
                    on_bytes(size)
                    self._pace(len(block))
        if size < seal.size_bytes:
            raise _PassingError(f"the agent at {self.address} sends only a part of {seal.name}")
        return Download.COMPLETE

    def _pace(self, size_bytes: int) -> None:
        if self._max_bytes_per_s:
            now_s = time.monotonic()
            self._next_read_s = max(self._next_read_s + size_bytes / self._max_bytes_per_s, now_s)
            time.sleep(self._next_read_s - now_s)

    def _read(self, route: str, **query: str | int) -> bytes:
        with self._get(route, (404,), params=query) as answer:
            if answer.is_error:
                raise QualiaError(
                    f"{self.address} does not serve evidence: it is not a Qualia agent, or the "
                    "robot's Qualia needs upgrading"
                )
            if (body := _body(answer, MAX_ANSWER_BYTES)) is None:
                raise self.wrong(f"it sent over {MAX_ANSWER_BYTES:,} bytes in one answer")
            return body

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        """For as long as bytes come. A robot that has not answered yet is tried once."""
        failures = 0
        while True:
            before = self.downloaded_bytes
            try:
                return attempt()
            except _PassingError as error:
                failures = 0 if self.downloaded_bytes > before else failures
                if not self._has_answered:
                    raise
                if failures == len(RETRY_WAITS_S):
                    raise QualiaError(f"{error}. The next pull goes on from here") from error
                time.sleep(RETRY_WAITS_S[failures])
                failures += 1

    @contextmanager
    def _get(
        self, route: str, expected: tuple[int, ...], **options: Any
    ) -> Iterator[httpx.Response]:
        agent = f"the agent at {self.address}"
        try:
            with self._http.stream("GET", route, **options) as answer:
                self._has_answered = True
                if (status := answer.status_code) not in (200, 206, *expected):
                    kind = _PassingError if status in _PASSING else QualiaError
                    raise kind(f"{agent} refused: {_reason(answer)}")
                yield answer
        except httpx.HTTPError as error:
            raise_if_untrusted(error, self.address)
            raise _PassingError(f"{agent} does not answer") from error


def _body(answer: httpx.Response, limit: int) -> bytes | None:
    """None if it is longer. It is never decompressed, which could make it any size."""
    body = bytearray()
    for block in answer.iter_raw():
        if len(body) + len(block) > limit:
            return None
        body += block
    return bytes(body)


def _reason(answer: httpx.Response) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(_body(answer, MAX_ERROR_BYTES) or b"")["error"])
    return f"status {answer.status_code}"
