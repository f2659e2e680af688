"""One automatic audit: `python -m qualia_arena_recorder.audit.worker HOME RUN [MISSION]`.

Without a mission, it reviews the run's last hour for drift and findings, and stores no verdict.
"""

import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from qualia_core.state.home import Home

LOWEST_PRIORITY = 19
SESSION_PRIORITY = 10  # a tenth of one node's CPU share; less would starve on a busy machine
SEALING_S = 20.0


def main(home_path: str, run_id: str, mission_id: str = "") -> None:
    _give_way()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # The other imports are slow, so they come after the priority is lowered.
    from qualia_core.errors import QualiaError
    from qualia_core.state.home import Home
    from qualia_core.storage.database import DISK_ERRORS

    try:
        if mission_id:
            audit_mission(Home(Path(home_path)), run_id, mission_id)
        else:
            review_run(Home(Path(home_path)), run_id)
    except (QualiaError, *DISK_ERRORS) as error:
        sys.exit(f"qualia-audit: {mission_id or run_id}: {error}")


def audit_mission(home: "Home", run_id: str, mission_id: str, wait_s: float = SEALING_S) -> None:
    from qualia_arena_recorder.audit.auditing import audit
    from qualia_arena_recorder.audit.page import as_html
    from qualia_arena_recorder.audit.storing import expired_verdict, store_audit
    from qualia_arena_recorder.audit.subject import once_sealed
    from qualia_arena_recorder.audit.verdicts import VerdictStore
    from qualia_core.errors import CorruptFileError
    from qualia_core.state.corruption import move_corrupt_file

    key = run_id, mission_id
    earlier = expired_verdict(home, key)
    notes = [f"An earlier audit found: {earlier}"] if earlier else []
    report, scene = audit(home, once_sealed(home, mission_id, run_id, wait_s), notes)
    try:
        store = VerdictStore(home, owner=True)
    except CorruptFileError as error:
        print(f"qualia-audit: {move_corrupt_file(error)}", file=sys.stderr)
        store = VerdictStore(home, owner=True)
    with closing(store):
        store_audit(home, store, key, report, as_html(report, scene))


def review_run(home: "Home", run_id: str) -> None:
    from qualia_arena_recorder.audit.auditing import audit
    from qualia_arena_recorder.audit.subject import last_hour

    audit(home, last_hour(home, run_id))


def _give_way() -> None:
    """To every node: for the CPU, for the disk, and for memory."""
    os.nice(LOWEST_PRIORITY)
    with suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_IDLE)
    with suppress(OSError):  # where Linux schedules by session, nice alone has no effect
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(SESSION_PRIORITY))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
