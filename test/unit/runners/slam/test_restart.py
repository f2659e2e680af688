import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Pose2
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.backend import SlamBackend
from qualia_runners.slam.slam import IDLE_UPDATE_EVERY, Slam
from support import ROOT
from support.slam_drives import errors_m, finished, laps, tracked


@pytest.fixture
def store(tmp_path):
    return tmp_path / "graph.sqlite"


def driven(store, observations):
    with closing(Slam(store)) as slam:
        tracked(slam, observations)
        return slam.whole_graph()


def in_a_new_process(script, argument):
    script = f"import sys; sys.path[:0] = {[str(ROOT / 'test'), str(ROOT)]}\n{script}"
    return subprocess.run([sys.executable, "-c", script, argument], check=False).returncode


def test_a_restart_has_the_same_graph(store):
    before = driven(store, laps(1).observations)
    after = driven(store, [])
    assert np.array_equal(after.poses, before.poses)
    for old, new in zip(before.scans, after.scans, strict=True):
        assert (old.stamp_ns, old.origin) == (new.stamp_ns, new.origin)
        assert np.array_equal(old.ranges, new.ranges)


@pytest.mark.parametrize(
    ("missed", "odometry"), [(0, "kept"), (25, "kept"), (4, "none"), (4, "reset")]
)
def test_a_restart_continues_in_the_same_frame(store, missed, odometry):
    run = laps(1)
    before, after = run.observations[:60], run.observations[60 + missed :]
    if odometry == "none":
        before, after = (
            [replace(o, odom_from_base=None) for o in part] for part in (before, after)
        )
    if odometry == "reset":
        zero = after[0].odom_from_base.inverse()
        after = [replace(o, odom_from_base=zero @ o.odom_from_base) for o in after]
    driven(store, before)
    truth = run.truth[:60] + run.truth[60 + missed :]
    with closing(Slam(store)) as slam:
        live = tracked(slam, after)
        assert errors_m(truth[:1] + truth[60:], [Pose2(), *live]).max() < 0.05
        assert errors_m(truth, finished(slam)).max() < 0.03


def test_a_killed_process_loses_only_its_last_few_scans(store):
    script = """
import os, pathlib, sys
from support.slam_drives import laps, tracked
from qualia_runners.slam.slam import Slam
tracked(Slam(pathlib.Path(sys.argv[1])), laps(1).observations[:100])
os.kill(os.getpid(), 9)
"""
    assert in_a_new_process(script, store) == -9
    run = laps(1)
    with closing(Slam(store)) as slam:
        tracked(slam, run.observations[100:])
        poses = finished(slam)
    lost = len(run.truth) - len(poses)
    assert lost < IDLE_UPDATE_EVERY
    assert errors_m(run.truth[: 100 - lost] + run.truth[100:], poses).max() < 0.03


def test_a_disk_that_fills_for_a_while_stops_nothing_and_loses_nothing(store):
    run = laps(1)
    with closing(Slam(store)) as slam:
        tracked(slam, run.observations[:30])
        slam._store._database.execute("PRAGMA max_page_count = 1")
        tracked(slam, run.observations[30:60])
        assert "disk is full" in slam.problem
        slam._store._database.execute("PRAGMA max_page_count = 1000000")
        tracked(slam, run.observations[60:])
        assert not slam.problem
    with closing(Slam(store)) as slam:
        assert errors_m(run.truth, finished(slam)).max() < 0.03


def test_warming_up_leaves_no_kernel_to_compile(store):
    script = """
import pathlib, sys
from support.slam_drives import laps, tracked
from qualia_runners.mapping import occupancy_mapper as mapper
from qualia_runners.slam import slam
def compiled():
    modules = [module for name, module in sys.modules.items() if name.startswith("qualia_runners")]
    return sum(len(getattr(f, "signatures", ())) for m in modules for f in vars(m).values())
slam.warm_up(), mapper.warm_up()
before, run = compiled(), laps(2).observations
for observation in run:
    observation.scan.ranges.flags.writeable = False
for part in (run[:50], run[50:] + run[:1] * 50):
    live, drawn = slam.Slam(pathlib.Path(sys.argv[1])), mapper.OccupancyMapper(0.05)
    tracked(live, part), live.finish(), live.close()
    drawn.apply(live.whole_graph()), drawn.grid()
sys.exit(compiled() - before)
"""
    assert in_a_new_process(script, store) == 0


def test_a_newer_store_is_refused_untouched(store):
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA user_version = 99")
    before = store.read_bytes()
    with pytest.raises(QualiaError, match="format version 99"):
        Slam(store)
    assert store.read_bytes() == before


def test_a_corrupt_store_is_named_in_the_error(store):
    driven(store, laps(1).observations[:20])
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE additions SET edges = x'00'")
    with pytest.raises(QualiaError, match=r"graph\.sqlite is damaged"):
        Slam(store)


def test_the_worker_thread_builds_the_same_graph():
    inline, threaded = Slam(), Slam(background=True)
    with closing(threaded):
        for slam in (inline, threaded):
            tracked(slam, laps(2).observations)
        assert threaded.finish() == inline.finish()


def test_a_busy_backend_does_not_delay_the_pose(monkeypatch):
    run, free, add = laps(1), threading.Event(), SlamBackend.add
    monkeypatch.setattr(SlamBackend, "add", lambda *arguments: free.wait(30) and add(*arguments))
    with closing(Slam(background=True)) as slam:
        poses = tracked(slam, run.observations)
        assert slam.take_update() is None
        free.set()
        assert errors_m(run.truth, poses).max() < 0.05
        assert errors_m(run.truth, finished(slam)).max() < 0.03


def test_a_restarted_mapper_asks_for_the_whole_graph_and_follows_on_from_it():
    slam, mapper, observations = Slam(), OccupancyMapper(0.05), laps(1).observations
    tracked(slam, observations[:30])
    slam.take_update()
    tracked(slam, observations[30:60])
    assert not mapper.apply(slam.take_update())
    assert mapper.apply(slam.whole_graph())
    assert slam.take_update() is None
    tracked(slam, observations[60:])
    assert mapper.apply(slam.take_update())
