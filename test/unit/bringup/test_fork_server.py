import os
import signal
import sys
from contextlib import closing

import pytest

from qualia_bringup.fork_server import Fork, ForkServer

NODE = """
import signal, sys

def main(status):
    signal.pause() if status == "never" else sys.exit(int(status))

if __name__ == "__main__":
    main(*sys.argv[1:])
"""
THREADED = "import threading, time; threading.Timer(0.5, time.sleep, [0]).start()"


def command(status):
    return [sys.executable, "-m", "node", status]


@pytest.fixture
def forks(tmp_path):
    (tmp_path / "node.py").write_text(NODE)
    (tmp_path / "threaded.py").write_text(THREADED)
    path = os.pathsep.join((str(tmp_path), *sys.path))
    with closing(ForkServer(os.environ | {"PYTHONPATH": path}, command("never"))) as forks:
        yield forks


def test_a_fork_reports_its_exit_status_or_its_signal(forks):
    ending, endless = (forks.start(command(status), ["json"]) for status in ("3", "never"))
    assert (type(ending), ending.wait(30), endless.poll()) == (Fork, 3, None)
    endless.send_signal(signal.SIGKILL)
    assert endless.wait(30) == -signal.SIGKILL


@pytest.mark.parametrize("module", ["threaded", "missing"])
def test_after_an_import_that_fails_or_starts_a_thread_nodes_are_not_forked(forks, module):
    for imports in ([module], []):
        process = forks.start(command("3"), imports)
        assert not isinstance(process, Fork)
        assert process.wait(30) == 3
