"""What `qualia evidence pull` asks of the robot.

All its disk work shares one thread of its own, and all its downloads one rate. So it takes no
thread from the stop or the page, and leaves them most of the event loop.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Annotated, Any, TypeVar

from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.responses import StreamingResponse

from qualia_agent.http.auth import READ
from qualia_arena_recorder.mirror.protocol import CHALLENGE, MAX_ROWS, Row, SignedHead
from qualia_arena_recorder.mirror.source import EvidenceSource
from qualia_arena_recorder.receipts import MAX_SEQUENCE
from qualia_core.state.home import Home

Result = TypeVar("Result")
Number = Annotated[int, Query(ge=0, le=MAX_SEQUENCE)]
MAX_BYTES_PER_S, BLOCK_BYTES = 10_000_000, 128 * 1024
_FROM_BYTE = re.compile(r"bytes=(\d{1,19})-", re.ASCII)


class _Mcap(StreamingResponse):
    media_type = "application/octet-stream"


def evidence_pull_routes(home: Home) -> APIRouter:
    router, source = APIRouter(), EvidenceSource(home)
    worker, next_block_s = ThreadPoolExecutor(1, "evidence-pull"), 0.0

    async def in_worker(function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(worker.submit(function, *arguments))

    async def paced_blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
        nonlocal next_block_s
        with file:
            while block := await in_worker(file.read, BLOCK_BYTES):
                turn_s = max(next_block_s, now_s := time.monotonic())
                next_block_s = turn_s + len(block) / MAX_BYTES_PER_S
                await asyncio.sleep(turn_s - now_s)
                yield block

    @router.get("/evidence/head", dependencies=READ)
    async def sign_head(challenge: Annotated[str, Query(pattern=CHALLENGE)]) -> SignedHead:
        """Signs the challenge with the evidence key, together with the chain's newest receipt."""
        return await in_worker(source.head, challenge)

    @router.get("/evidence/receipts", dependencies=READ)
    async def list_receipts(first: Number = 1, last: Number = MAX_SEQUENCE) -> list[Row]:
        """The first 100 that the catalog has with those sequence numbers."""
        return await in_worker(source.rows, first, last, MAX_ROWS)

    @router.get("/evidence/segments/{name}", dependencies=READ, response_class=_Mcap)
    async def download_segment(
        name: str, wanted: Annotated[str, Header(alias="Range")] = ""
    ) -> _Mcap:
        """As it was sealed. `Range: bytes=N-` resumes a download, and other ranges are ignored."""
        file = await in_worker(source.open, name)
        size, resumed = os.fstat(file.fileno()).st_size, _FROM_BYTE.fullmatch(wanted)
        if resumed and int(resumed[1]) >= size:
            file.close()
            headers = {"Content-Range": f"bytes */{size}"}
            raise HTTPException(416, f"the segment has only {size} bytes", headers)
        start = file.seek(int(resumed[1]) if resumed else 0)
        headers = {"Content-Length": str(size - start), "Accept-Ranges": "bytes"}
        if resumed:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        return _Mcap(paced_blocks(file), 206 if resumed else 200, headers)

    return router
