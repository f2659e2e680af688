"""How SLAM's cost grows with the drive, and how long a live scan waits for its pose.

python -m benchmarks.slam_cost
"""

import tempfile
import time
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.drives import PINKIE, SPARSE, Drive, corridors, drive, path_through, twin_rooms
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam, warm_up

SPEED = 20  # times real time, for the live run


def laps(count: int) -> Drive:
    walls, route = twin_rooms(4, 6)
    return drive(walls, path_through(route[:-1] * count, PINKIE), PINKIE, 1, crowded=True)


def parked(minutes: int) -> Drive:
    walls, route = twin_rooms(4, 6)
    return drive(walls, path_through(route, PINKIE)[:1] * 600 * minutes, PINKIE, 1)


def blocks(rows: int) -> Drive:
    """Round each block of a street of them in turn, so that the building grows with the drive."""
    stops = [(0, 0)]
    for row, (column, up) in product(range(rows), [(1, 0), (1, 1), (0, 1), (0, 0), (0, 1)]):
        stops.append((column, row + up))
    walls, route = corridors(stops, 40, 1)
    return drive(walls, path_through(route, SPARSE), SPARSE, 1)


def offline(run: Drive) -> tuple[Slam, OccupancyMapper]:
    slam, mapper = Slam(), OccupancyMapper(0.05)
    for observation in run.observations:
        slam.track(observation)
    slam.finish()
    mapper.apply(slam.whole_graph())
    mapper.grid()
    return slam, mapper


def growth(name: str, run: Drive) -> None:
    start_s = time.process_time()
    keyframes = len(offline(run)[0].whole_graph().scans)
    cpu_s = time.process_time() - start_s
    tracemalloc.start()
    slam, _mapper = offline(run)
    scans = slam.whole_graph().scans  # made before tracing began, and held by the graph
    held = tracemalloc.get_traced_memory()[0] + sum(2 * scan.ranges.nbytes for scan in scans)
    tracemalloc.stop()
    print(f"| {name} | {len(run.truth):,} | {keyframes:,} | {cpu_s:.2f} s | {held / 1e6:.1f} MB |")


def live(run: Drive, period_s: float) -> None:
    waits_ms = []
    with tempfile.TemporaryDirectory() as folder:
        slam = Slam(Path(folder, "graph.sqlite"), background=True)
        for observation in run.observations:
            start_s = time.monotonic()
            slam.track(observation)
            slam.take_update()
            waits_ms.append(1e3 * (time.monotonic() - start_s))
            time.sleep(period_s / SPEED)
        start_s = time.monotonic()
        slam.finish()
        slam.close()
    median, p99, worst = np.percentile(waits_ms, [50, 99, 100])
    print(
        f"\nLive, a pose takes {median:.1f} ms (99%: {p99:.1f} ms, worst: {worst:.0f} ms) ", end=""
    )
    print(f"and the last pass {time.monotonic() - start_s:.1f} s.")


if __name__ == "__main__":
    warm_up()
    print("| Drive | Scans | Keyframes | CPU time | Memory held |\n" + "|---" * 5 + "|")
    for size in (1, 10):
        growth(f"Parked for {size} min", parked(size))
    for size in (1, 10):
        growth(f"{size} × round one floor, among people", laps(size))
    for size in (2, 20):
        growth(f"Round {size} blocks of corridor", blocks(size))
    live(laps(2), PINKIE.period_s)
