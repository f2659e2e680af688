import os
import shutil
import subprocess
import sys
import uuid

import pytest

from qualia_bringup.dds_domain import isolated, private_domain
from qualia_core.errors import QualiaError
from qualia_core.settings import Settings
from qualia_core.state import dial, flags
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import FOLDER, attach, owned_region

pytestmark = pytest.mark.xdist_group("live")  # these reclaim regions, and reserve ROS domains

OWN_AND_DIE = """
import os, sys
from qualia_core.storage.shared_memory import attach, owned_region
with owned_region(sys.argv[1], 100):
    attach(sys.argv[1])[0] = 7
    os._exit(0)
"""


@pytest.fixture
def name():
    name = f"qualia-test-{uuid.uuid4().hex}"
    yield name
    (FOLDER / name).unlink(missing_ok=True)


def test_a_region_is_sized_to_its_contents_has_one_owner_and_is_removed(name):
    with owned_region(name, 100):
        assert len(attach(name)) == 100
        with pytest.raises(QualiaError, match="in use"), owned_region(name, 100):
            pass
        assert (FOLDER / name).exists()
    assert not (FOLDER / name).exists()


@pytest.mark.parametrize("suffix", ["", "-another"])
def test_a_dead_stacks_region_is_reclaimed(name, suffix):
    subprocess.run([sys.executable, "-c", OWN_AND_DIE, name], check=True)
    with owned_region(name + suffix, 100):
        assert not any(attach(name + suffix))
    assert not (FOLDER / name).exists()


def test_a_region_outlives_its_name_in_dev_shm_but_not_its_owner(name):
    read = "import sys, qualia_core.storage.shared_memory as m; print(m.attach(sys.argv[1])[0])"
    with owned_region(name, 100):
        memory = attach(name)
        memory[0] = 7
        (FOLDER / name).unlink()  # as systemd does at a logout
        assert subprocess.check_output([sys.executable, "-c", read, name]) == b"7\n"
        with pytest.raises(QualiaError, match="in use"), owned_region(name, 100):
            pass
    with pytest.raises(QualiaError, match="gone"):
        attach(name)


def test_another_programs_region_is_left_alone(name):
    (FOLDER / name).write_bytes(b"not ours")
    with pytest.raises(QualiaError, match="in use"), owned_region(name, 100):
        pass
    assert (FOLDER / name).read_bytes() == b"not ours"


def test_a_home_holds_one_run_at_a_time(run):
    with run.home.locked(run.id):
        with pytest.raises(QualiaError, match="locked"), run.home.locked("second"):
            pass
        assert Run.live(run.home) == run
    with pytest.raises(QualiaError, match="no stack is running"):
        Run.live(run.home)


def test_the_admin_token_is_private_and_made_once(run):
    assert run.home.token("admin") == run.home.token("admin")
    assert (run.home.path / "tokens/admin").stat().st_mode & 0o777 == 0o600


def test_simulations_get_domains_of_their_own_and_never_the_robots(monkeypatch):
    with private_domain("home") as first, private_domain("home") as second:
        assert first != second
    monkeypatch.setitem(os.environ, "ROS_DOMAIN_ID", str(first))
    with private_domain("home") as third:
        assert third != first
    environment = isolated({"ROS_DISTRO": "humble", "ROS_STATIC_PEERS": "robot"}, third)
    assert "ROS_STATIC_PEERS" not in environment
    assert environment["ROS_LOCALHOST_ONLY"] == "1"
    assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_a_stop_outlasts_the_run_and_arming_does_not(run):
    next_run = run.model_copy(update={"id": "next"})
    next_run.save()
    flags.ArmSwitch(run).arm()
    flags.stop(run.home)
    assert flags.ArmSwitch(run).read().armed
    assert not flags.ArmSwitch(next_run).read().armed
    assert flags.stop_of(next_run.home)
    flags.ArmSwitch(next_run).arm()
    assert not flags.stop_of(next_run.home)


def test_a_home_that_has_become_read_only_stops_the_robot(run):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    flags.ArmSwitch(run).arm()
    assert flags.ArmSwitch(run).read().may_move
    code = (
        "import sys, pathlib; from qualia_core.state import dial, flags, run;"
        "ours = run.Run.load(pathlib.Path(sys.argv[1]));"
        "print(flags.ArmSwitch(ours).read().may_move); flags.stop(ours.home)"
    )
    read_only = ["sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"', run.home.path]
    command = [*private, *read_only, sys.executable, "-c", code, run.folder]
    assert subprocess.check_output(command, text=True) == "False\n"


def test_a_set_coupling_scale_outlasts_a_run_only_with_adaptation_and_an_unchanged_setting(run):
    def next_run(**fly):
        return run.model_copy(update={"id": "next", "settings": Settings(fly=fly)})

    dial.store_coupling_scale(run, 9)
    assert dial.coupling_scale(run) == 4
    assert dial.coupling_scale(next_run()) == 1
    assert dial.coupling_scale(next_run(adapt=True)) == 4
    assert dial.coupling_scale(next_run(adapt=True, coupling_scale=2)) == 2


def test_old_runs_are_pruned_in_the_order_they_ran_but_never_the_latest_map(run):
    maps = run.home.path / "maps"
    for name in ("2030", "2031", "1970-a", "1970-b", "1970-c"):
        (maps / name).mkdir(parents=True)
        if name == "2030":
            (maps / "latest").symlink_to(name)
        run.home.prune_old_runs(name, kept=2)
    assert sorted(path.name for path in maps.iterdir()) == ["1970-b", "1970-c", "2030", "latest"]


def test_the_map_grows_unless_it_is_saved_or_comes_once_from_a_map_server(run, tmp_path):
    ours = run.model_copy(update={"nodes": ("pose", "map")})
    saved = ours.model_copy(update={"map_path": tmp_path})
    extended = saved.model_copy(update={"extend": True})
    assert [each.map_grows(1) for each in (ours, saved, extended)] == [True, False, True]
    assert [run.map_grows(1), run.map_grows(2), saved.map_grows(2)] == [False, True, False]
