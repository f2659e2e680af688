"""Steps that the system tests share: read a run's results, freeze a node, wait for motion."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

import pytest
from rosbags.highlevel import AnyReader

from qualia_core.mapfiles import load_trajectory
from support.waiting import until

MISSION = "/missions/explore-frontier"


def evidence_of(run, *topics):
    """A run's messages on some topics or on all, decoded by `rosbags` from the files' schemas."""
    messages = defaultdict(list)
    with AnyReader([run.evidence_folder]) as bag:
        for connection, _, cdr in bag.messages():
            if connection.topic in topics or not topics:
                messages[connection.topic].append(bag.deserialize(cdr, connection.msgtype))
    return messages


def journal_of(stack):
    with closing(sqlite3.connect(stack.home.journal)) as journal:
        return [
            json.loads(b) for (b,) in journal.execute("SELECT body FROM events ORDER BY sequence")
        ]


def score_of(run):
    """The simulator's score of a finished run."""
    return json.loads((run.folder / "truth/score.json").read_text())


def worst_pose_error_m(run):
    truth = load_trajectory(run.folder / "truth/trajectory.tum")
    start, true_at = truth[0][1], dict(truth)
    estimate = load_trajectory(run.map_folder / "trajectory.tum")
    return max((start @ pose).distance_m(true_at[stamp]) for stamp, pose in estimate)


def private_mounts():
    """A prefix that runs a command in its own mount namespace. Skips the test if it cannot."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    return prefix


@contextmanager
def frozen(stack, node):
    """SIGSTOP a node, and any process that the launcher starts in its place. Yields the time."""
    over = threading.Event()

    def keep_frozen():
        while not over.wait(0.05):
            with suppress(ProcessLookupError):
                if pid := run.pid_of(node):
                    os.kill(pid, signal.SIGSTOP)

    run, freezer = stack.run, threading.Thread(target=keep_frozen)
    stack.signal(node, signal.SIGSTOP)
    freezer.start()
    try:
        yield time.monotonic()
    finally:
        over.set()
        freezer.join()
        with suppress(ProcessLookupError):
            stack.signal(node, signal.SIGCONT)


def moving(robot):
    """Wait until `outside_robot.py` gets a command to move."""
    now_s = time.monotonic()
    until(lambda: len(lines := robot.since(now_s)) > 2 and any(lines[-1]["velocity"]), "motion")


def cruising(robot):
    """Wait for ten commands to move in a row. By then, a resumed node has emptied its queue."""
    now_s = time.monotonic()

    def is_continuous():
        last = robot.since(now_s)[-10:]
        return len(last) == 10 and all(any(line["velocity"]) for line in last)

    until(is_continuous, "continuous motion")


def comes_to_rest(robot, since_s):
    """Wait for four zero commands in a row. `benchmarks.stops` measures how long that takes."""

    def is_at_rest():
        last = robot.since(since_s)[-4:]
        return len(last) == 4 and not any(any(line["velocity"]) for line in last)

    until(is_at_rest, "zeros on cmd_vel")
