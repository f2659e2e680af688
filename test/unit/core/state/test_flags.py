import os
import shutil
import subprocess
import sys
import uuid
from datetime import datetime, timezone

import pytest

from qualia_braid.belief.arena import ARENA_SIZE
from qualia_core.state import flags
from qualia_core.storage.shared_memory import owned_region

pytestmark = pytest.mark.xdist_group("live")  # a new region sweeps /dev/shm

ON_A_FULL_DISK = """
import contextlib, itertools, pathlib, shutil, subprocess, sys
from qualia_core.state import flags
from qualia_core.state.run import Run

run = Run.load(pathlib.Path(sys.argv[1]))
subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=16", "none", run.home.path], check=True)
run.save()
with run.home.locked(run.id):
    arm_switch = flags.ArmSwitch(run)
    arm_switch.arm()
    assert arm_switch.read().may_move
    with contextlib.suppress(OSError):
        for n in itertools.count():
            (run.home.path / str(n)).touch()
    with contextlib.suppress(OSError):
        print(flags.stop(run.home) if sys.argv[2] == "stop" else arm_switch.disarm())
    print(arm_switch.read().may_move)
"""


@pytest.fixture
def live(run):
    """An armed run that holds its home and its region."""
    run = run.model_copy(update={"shm_name": f"qualia-test-{uuid.uuid4().hex}"})
    run.save()
    with owned_region(run.shm_name, ARENA_SIZE), run.home.locked(run.id):
        flags.ArmSwitch(run).arm()
        yield run


@pytest.mark.parametrize(("source", "switch"), [("robot", "stop"), ("sim", "disarm")])
def test_the_switches_hold_the_robot_when_no_file_can_be_made(live, source, switch):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    live.model_copy(update={"source": source}).save()
    command = [*private, sys.executable, "-c", ON_A_FULL_DISK, live.folder, switch]
    said = subprocess.check_output(command, text=True)
    assert said.endswith("False\n")
    assert ("could not be stored" in said) == (switch == "stop")
    assert not flags.ArmSwitch(live).read().may_move  # though we never saw that disk


def test_a_stop_holds_before_it_is_stored_and_keeps_its_first_reason_until_the_next_arming(live):
    before = datetime.now(timezone.utc).replace(microsecond=0)
    drive = flags.ArmSwitch(live)
    drive.latch_stop("the base does not follow — " + "é" * 999)
    assert not (live.home.path / "stopped").exists()
    first = flags.stop_of(live.home)
    assert first.reason.startswith("the base does not follow — éé")
    assert before <= first.stopped_at <= datetime.now(timezone.utc)

    drive.store_stop()
    flags.stop(live.home)
    assert drive.read().stop == first
    after_a_reboot = live.model_copy(update={"shm_name": "gone"})
    assert flags.ArmSwitch(after_a_reboot).read().stop == first

    flags.ArmSwitch(live).arm()
    assert drive.read().may_move
    flags.stop(live.home)
    assert drive.read().stop.reason == flags.BY_OPERATOR


@pytest.mark.parametrize("content", [b"", b"\xff{", b'{"version": 2}'])
def test_a_stop_file_stops_the_robot_whatever_it_holds(live, content):
    (live.home.path / "stopped").write_bytes(content)
    os.utime(live.home.path / "stopped", (1e9, 1e9))
    assert flags.stop_of(live.home).stopped_at.timestamp() == 1e9
    assert not flags.ArmSwitch(live).read().may_move
    flags.ArmSwitch(live).arm()
    assert flags.ArmSwitch(live).read().may_move


def test_a_stop_or_a_disarm_shows_even_after_an_arming(live):
    broker = flags.ArmSwitch(live)
    seen = [broker.read().last_halt_ns]
    for halt in (broker.stop, broker.disarm, broker.stop, broker.stop):
        halt()
        seen.append(broker.read().last_halt_ns)
        flags.ArmSwitch(live).arm()
        assert broker.read() == (True, None, seen[-1])
    assert len(set(seen)) == 5


def test_an_arming_does_not_release_a_stop_that_came_while_it_waited_for_the_disk(
    live, monkeypatch
):
    unlink = type(live.folder).unlink

    def slowly(path, **options):
        flags.stop(live.home)
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(type(live.folder), "unlink", slowly)
        flags.ArmSwitch(live).arm()
    assert not flags.ArmSwitch(live).read().may_move
    assert (live.home.path / "stopped").exists()
