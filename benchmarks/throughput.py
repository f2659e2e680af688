"""What the recorder and the agent keep up with, as running nodes.

python -m benchmarks.throughput recorder | agent
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx

from benchmarks.launched import Launched
from qualia_agent.journal import Journal
from qualia_arena_recorder.catalog import Catalog
from qualia_braid.events import Unknown

DURATION_S = 30
CLIENTS, EVENTS = 20, 10_000

FLOOD = """
import os, sys, time, rclpy
from array import array
from std_msgs.msg import UInt8MultiArray

rate_hz, size, duration_s = map(int, sys.argv[1:])
rclpy.init()
node = rclpy.create_node("flood")
publisher = node.create_publisher(UInt8MultiArray, "flood", 200)
messages = [UInt8MultiArray(data=array("B", os.urandom(size))) for _ in range(16)]
while not publisher.get_subscription_count():
    time.sleep(0.1)
time.sleep(1)
print(flush=True)
started_s = time.monotonic()
for number in range(rate_hz * duration_s):
    time.sleep(max(started_s + number / rate_hz - time.monotonic(), 0))
    publisher.publish(messages[number % 16])
print(time.monotonic() - started_s)
publisher.wait_for_all_acked(rclpy.duration.Duration(seconds=5))
rclpy.shutdown()
"""


def stack(folder, node):
    settings = {"evidence": {"topics": ["flood"], "thin_when_idle": False}}
    return Launched(Path(folder), ["--only", node], settings)


def recorder():
    print("| Load | Sent | Recorded | Memory, first half | Second half |\n|---|---|---|---|---|")
    for rate_hz, size in ((1000, 200), (40, 500_000)):
        with tempfile.TemporaryDirectory() as folder:
            with stack(folder, "recorder") as run:
                process, samples_mb = run.process("recorder"), []
                command = [sys.executable, "-c", FLOOD, str(rate_hz), str(size), str(DURATION_S)]
                environment = run.ros_environment()
                with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as flood:
                    flood.stdout.readline()
                    while flood.poll() is None:
                        samples_mb.append(process.memory_info().rss / 1e6)
                        time.sleep(0.2)
                    took_s = float(flood.stdout.read())
            with closing(Catalog(run.home)) as catalog:
                counts = [pair for entry in catalog.entries() for pair in entry.seal.counts]
        sent, half = rate_hz * DURATION_S, len(samples_mb) // 2
        print(
            f"| {sent / took_s:,.0f} messages a second, {sent * size / took_s / 1e6:.1f} MB/s "
            f"| {sent:,} "
            f"| {sum(count for channel, count in counts if channel.topic == '/flood'):,} "
            f"| {max(samples_mb[:half]):.0f} MB | {max(samples_mb[half:]):.0f} MB |"
        )


def agent():
    numbers = [*range(EVENTS), *random.Random(0).choices(range(EVENTS), k=EVENTS // 4)]
    random.Random(1).shuffle(numbers)
    with tempfile.TemporaryDirectory() as folder:
        with stack(folder, "agent") as run:

            def post(client):
                with httpx.Client(base_url=run.url, trust_env=False, timeout=60) as http:
                    for number in map(str, numbers[client::CLIENTS]):
                        answer = http.post(
                            "/braid", json={"event": number}, headers={"Idempotency-Key": number}
                        )
                        answer.raise_for_status()

            started_s = time.monotonic()
            with ThreadPoolExecutor(CLIENTS) as clients:
                list(clients.map(post, range(CLIENTS)))
            took_s = time.monotonic() - started_s
        with closing(sqlite3.connect(run.home.journal)) as journal:
            tags = [
                json.loads(body)["event"] for (body,) in journal.execute("SELECT body FROM events")
            ]
    print(f"{len(numbers):,} posts from {CLIENTS} clients in {took_s:.0f} s: ", end="")
    print(f"{len(tags):,} events folded, {len(set(tags)):,} of them distinct")

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # where a history is quick to make
        written = 0
        for history in (255, 10_239, 102_399):  # each the worst case: just short of a snapshot
            with closing(Journal(Path(folder) / "journal", "run")) as journal:
                for _ in range(history - written):
                    journal.dispatch(Unknown(event="filler"), 0, os.urandom(8).hex())
            written, started_s = history, time.perf_counter()
            Journal(Path(folder) / "journal", "run").close()
            print(
                f"a journal of {history:,} events opens in "
                f"{1000 * (time.perf_counter() - started_s):.1f} ms"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("recorder", "agent"))
    globals()[parser.parse_args().what]()
