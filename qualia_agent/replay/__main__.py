"""The process that reads evidence for the agent. It ends when its stdin does."""

import os
import signal
import sys
from pathlib import Path

NICENESS = 10  # behind every node, though not starved: somebody is waiting


def main(home: str) -> None:
    os.nice(NICENESS)
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    # Only now, since the imports are most of its work.
    from qualia_agent.replay.answers import Answers
    from qualia_core.state.home import Home

    Answers(Home(Path(home))).serve(sys.stdin.buffer, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1])
