"""What a pull costs, and whether the robot notices: `python -m benchmarks.mirror`.

The robot is a simulated stack, reached by TLS on loopback. Its home starts with signed receipts of
the usual size, for sparse files that have the right hash and hold no messages.
"""

import hashlib
import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.budget import SETTINGS
from benchmarks.launched import QUALIA, Launched
from benchmarks.month_home import COUNTS, SEGMENT_NS
from qualia_agent.http.tls import certificate_of
from qualia_arena_recorder.receipts import Receipt, Seal, receipt_path
from qualia_arena_recorder.store import EvidenceStore
from qualia_braid.endpoint import Endpoint
from qualia_core.state.home import Home

SIZES = [20_000] * 2000 + [64_000_000] * 2
ROUNDS, IDLE_S = 2, 12.0


def fill(home):
    receipts = []
    with closing(EvidenceStore(home)) as store:
        (home.evidence / "old").mkdir()
        for number, size in enumerate(SIZES):
            path, start_ns = home.evidence / f"old/old_{number}.mcap", number * SEGMENT_NS
            with path.open("wb") as file:
                os.pwrite(file.fileno(), b"%8d" % number, size - 8)
            body = Seal(
                sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
                size_bytes=size,
                start_ns=start_ns,
                end_ns=start_ns + SEGMENT_NS - 1,
                counts=COUNTS,
                sequence=number + 1,
                previous=receipts[-1].digest if receipts else "",
                run_id="old",
                name=path.name,
                salvaged=False,
            ).model_dump_json()
            receipts.append(Receipt(body=body, signature=store.keys.sign(body)))
            receipt_path(path).write_text(receipts[-1].model_dump_json())
        store.catalog.add(receipts)
        store.describe_bags()


def probe(stack, times_ms):
    """A stop of an armed robot, and what the page asks for."""
    stack.post("/arm")
    for route, ask in (("/stop", stack.post), ("/pulse", stack.get)):
        time.sleep(np.random.uniform(0.01, 0.04))
        asked_s = time.perf_counter()
        assert ask(route)
        times_ms.setdefault(route, []).append(1000 * (time.perf_counter() - asked_s))


def pull(what, stack, link, mirror, times_ms):
    started_s, peak_mb = time.monotonic(), 0.0
    command = ["nice", *QUALIA, "evidence", "pull", "--url", link, "--home", mirror.path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:  # it stands for another host
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak_mb = int(status.split()[0]) / 1000 if status else peak_mb
            probe(stack, times_ms)
        [result], usage = json.load(process.stdout), ended[2]
    assert not result["losses"]
    print(
        f"{what}: {result['added']} segments, {result['downloaded_bytes'] / 1e6:.1f} MB, "
        f"{time.monotonic() - started_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"peak {peak_mb:.0f} MB"
    )


def measure(stack, link, mirror):
    times_ms = {"no pull": {}, "a first pull": {}, "large segments": {}}
    pull("first", stack, link, mirror, times_ms["a first pull"])
    pull("next", stack, link, mirror, {})
    for _ in range(ROUNDS):  # by turns, so that both meet the same machine
        until_s = time.monotonic() + IDLE_S
        while time.monotonic() < until_s:
            probe(stack, times_ms["no pull"])
        for number in np.flatnonzero(np.equal(SIZES, max(SIZES))):
            (mirror.evidence / f"old/old_{number}.mcap").unlink()
        pull("large", stack, link, mirror, times_ms["large segments"])
    for during, routes in times_ms.items():
        for route, times in routes.items():
            p50, p95, longest = np.percentile(times, (50, 95, 100))
            print(f"{route}, {during}: {p50:.1f}, {p95:.1f} and {longest:.0f} ms, of {len(times)}")


def main():
    with socket.create_server(("127.0.0.1", 0)) as server:
        listen = f"127.0.0.1:{server.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        fill(home := Home(Path(folder, "home")))
        with Launched(Path(folder), ["--listen", listen], SETTINGS) as stack:
            fingerprint = certificate_of(home, stack.run.settings.agent).fingerprint
            link = Endpoint(f"https://{listen}", home.token("read"), fingerprint).link
            print("times are the median, the 95th percentile and the longest")
            measure(stack, link, Home(Path(folder, "mirror")))


if __name__ == "__main__":
    main()
