import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from qualia_bringup.liveness import FROZEN_S, HUNG_S, POLL_S, LivenessMonitor
from support.waiting import until


@contextmanager
def process(code, status):
    with psutil.Popen(
        [sys.executable, "-c", f"print(flush=True)\n{code}"], stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            if status == psutil.STATUS_STOPPED:
                child.send_signal(signal.SIGSTOP)
            until(lambda: child.status() == status, status)
            yield child.pid
        finally:
            child.kill()


def seconds_until_frozen(monitor, pid, each_second=lambda: None):
    for poll in range(round(2 * HUNG_S / POLL_S)):
        if not poll % round(1 / POLL_S):
            each_second()
        if monitor.is_frozen(pid):
            return poll * POLL_S
    return None


def test_a_sleeping_node_is_frozen_only_once_its_heartbeats_end(run):
    with (
        run.register_node("pose") as beat,
        process("import signal; signal.pause()", "sleeping") as pid,
    ):
        monitor = LivenessMonitor(run, "pose")
        assert seconds_until_frozen(monitor, pid, beat) is None
        beat()
        assert FROZEN_S <= seconds_until_frozen(monitor, pid) <= FROZEN_S + 0.5


def test_a_busy_node_gets_longer(run):
    with run.register_node("pose") as beat, process("while True: pass", "running") as pid:
        beat()
        assert HUNG_S <= seconds_until_frozen(LivenessMonitor(run, "pose"), pid) <= HUNG_S + 1


def test_a_node_may_take_any_time_to_start_unless_it_is_suspended(run):
    with process("import signal; signal.pause()", "sleeping") as pid:
        assert seconds_until_frozen(LivenessMonitor(run, "pose"), pid) is None
    with process("import signal; signal.pause()", "stopped") as pid:
        assert seconds_until_frozen(LivenessMonitor(run, "pose"), pid) <= FROZEN_S + 0.5
