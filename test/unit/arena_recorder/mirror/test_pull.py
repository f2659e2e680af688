"""Pulling from a robot that answers rightly, over a link that may fail."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count

import httpx
import pytest
from typer.testing import CliRunner

from qualia_agent.http.tls import certificate_of
from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.mirror import folder
from qualia_arena_recorder.mirror.folder import locked_for_pull
from qualia_arena_recorder.mirror.protocol import MAX_ROWS
from qualia_arena_recorder.store import EvidenceStore
from qualia_braid.endpoint import Endpoint
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from support import ROOT
from support.evidence import EPOCH_S, message, texts, texts_of_bag
from support.evidence_agent import Relay, serving
from support.mirror_rig import Rig, segments_in
from support.recorded_run import recorded_run
from support.waiting import until


def test_a_mirror_works_as_a_home_and_has_no_secret(rig, tmp_path):
    rig.seal(3)
    rig.seal(2, "later")
    unsealed = rig.store.begin("later")
    done = rig.pull()
    unsealed.close()
    assert (done.exit_code, "pulled 5 segments" in done.stdout) == (0, True)
    assert rig.qualia("key", home=rig.store.home).stdout.strip() in done.stdout
    assert segments_in(rig.mirror) == segments_in(rig.store.home)
    assert rig.qualia("list").stdout == rig.qualia("list", home=rig.store.home).stdout
    assert json.loads(rig.qualia("show", "run_1", "--json").stdout)[0]["on_robot"] == "kept"
    assert "5 segments are as they were sealed" in rig.qualia("verify").stdout
    rig.qualia("export", "--around", EPOCH_S, "--seconds", 25, "--out", tmp_path / "out.mcap")
    assert texts(tmp_path / "out.mcap") == texts_of_bag(rig.mirror.evidence / "run")
    assert [path.suffix for path in rig.mirror.keys.iterdir()] == [".pub"]


def test_a_robot_that_has_sealed_nothing_can_be_pulled(rig):
    assert rig.pulled()["added"] == 0
    rig.seal()
    assert rig.pulled()["added"] == 1


def test_a_pull_costs_what_is_new(rig):
    rig.seal(MAX_ROWS + 5)
    assert rig.pulled()["added"] == MAX_ROWS + 5
    with closing(Relay(rig.port)) as relay:
        assert rig.pulled(url=relay.url)["added"] == 0
        assert relay.passed < 2000
        rig.seal()
        assert rig.pulled(url=relay.url)["added"] == 1
        assert relay.passed < 9000
    assert len(texts_of_bag(rig.mirror.evidence / "run")) == MAX_ROWS + 6


def test_it_uses_the_token_and_the_certificate_of_a_link(rig):
    rig.seal()
    home = rig.store.home
    with serving(home, tls=True) as agent:
        address, pinned = f"https://{agent.listen}", certificate_of(home, agent).fingerprint
        for token, fingerprint, why in (
            ("", pinned, "needs the read token"),
            (home.token("read"), "0" * 64, "is not trusted"),
        ):
            with pytest.raises(QualiaError, match=why):
                rig.pull(url=Endpoint(address, token, fingerprint).link)
        with httpx.Client(**Endpoint(address, "", pinned).options()) as stranger:
            for route in ("receipts", "segments/run_0.mcap"):
                assert stranger.get(f"evidence/{route}").status_code == 401
        assert not rig.mirror.path.exists()
        assert rig.pulled(url=Endpoint(address, home.token("read"), pinned).link)["added"] == 1
    files = (path for path in rig.mirror.path.rglob("*") if path.is_file())
    assert not any(home.token("read").encode() in path.read_bytes() for path in files)


def test_a_link_that_keeps_breaking_brings_each_byte_once(rig):
    rig.seal(2, size=100_000)
    with closing(Relay(rig.port, limit=20_000)) as relay:
        pulled = rig.pulled(url=relay.url)
    assert segments_in(rig.mirror) == segments_in(rig.store.home)
    assert pulled["downloaded_bytes"] == rig.store.catalog.kept_bytes()


@pytest.mark.parametrize("is_part_damaged", [False, True])
def test_the_next_pull_goes_on_within_a_segment(rig, is_part_damaged):
    rig.seal(2, size=100_000)
    with (
        closing(Relay(rig.port, total=160_000)) as relay,
        pytest.raises(QualiaError, match="goes on"),
    ):
        rig.pull(url=relay.url)
    verified = rig.qualia("verify")
    assert (verified.exit_code, "has not finished" in verified.stdout) == (0, True)
    assert list(segments_in(rig.mirror)) == ["run_0.mcap"]
    [part] = (rig.mirror.path / "incoming").iterdir()
    had, size = part.stat().st_size, rig.path(1).stat().st_size
    if is_part_damaged:
        part.write_bytes(bytes(had))
    assert had > 0
    assert rig.pulled()["downloaded_bytes"] == size - had + size * is_part_damaged
    assert segments_in(rig.mirror) == segments_in(rig.store.home)


def test_a_killed_pull_leaves_nothing_false(rig):
    rig.seal(1, size=1_000_000)
    words = "evidence", "pull", "--url", rig.url, "--home", rig.mirror.path, "--max-mb-per-s", "0.1"
    with subprocess.Popen([sys.executable, "-m", "qualia_cli", *words]) as pulling:
        parts = partial(rig.mirror.path.glob, "incoming/*")
        until(lambda: any(part.stat().st_size for part in parts()), "a part of the segment")
        pulling.send_signal(signal.SIGKILL)
    assert (rig.qualia("verify").exit_code, segments_in(rig.mirror)) == (0, {})
    assert 0 < rig.pulled()["downloaded_bytes"] < rig.path(0).stat().st_size
    assert segments_in(rig.mirror) == segments_in(rig.store.home)


def test_a_kill_between_any_two_writes_leaves_nothing_false(rig, monkeypatch):
    """The mirror is copied at each step, as a kill would leave it: no cleanup has run."""
    rig.seal(4)
    rig.expire(1, 1)
    copies, numbers = [], count()

    def copying(function):
        def step(*arguments):
            copies.append(Home(rig.mirror.path.with_name(f"copy{next(numbers)}")))
            subprocess.run(["cp", "-r", rig.mirror.path, copies[-1].path], check=True)
            return function(*arguments)

        return step

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying(os.replace))
        patch.setattr(folder, "rename_durably", copying(folder.rename_durably))
        patch.setattr(Catalog, "add", copying(Catalog.add))
        rig.pull()
    assert len(copies) > 8
    for rig.mirror in copies:
        if rig.mirror.evidence.is_dir():
            assert rig.qualia("verify").exit_code == 0
        assert (rig.pull().exit_code, rig.qualia("verify").exit_code) == (0, 0)
        assert segments_in(rig.mirror) == segments_in(rig.store.home)
        assert len(texts_of_bag(rig.mirror.evidence / "run")) == 3


def test_a_full_disk_is_said_and_loses_nothing(rig, monkeypatch):
    rig.seal()
    with monkeypatch.context() as patch:
        patch.setattr("qualia_arena_recorder.mirror.pull.SPARE_BYTES", 10**18)
        with pytest.raises(QualiaError, match=r"no room for run_0\.mcap"):
            rig.pull()
    assert (rig.pulled()["added"], rig.losses()) == (1, [])


def test_a_mirror_and_a_home_do_not_mix(rig):
    rig.seal()
    with pytest.raises(QualiaError, match="a home and not a mirror"):
        rig.qualia("pull", "--url", rig.url, home=rig.store.home)
    assert not rig.store.home.is_mirror()
    rig.pull()
    with pytest.raises(QualiaError, match="is a mirror"), rig.mirror.locked("run"):
        pass
    with pytest.raises(QualiaError, match="on the robot"):
        rig.qualia("pin", "run_0")
    with closing(EvidenceStore(rig.mirror)) as store:
        (segment := store.begin("own")).write(message("mine", 0))
        with pytest.raises(QualiaError, match="cannot seal"):
            store.seal(segment)


def test_one_pull_at_a_time(rig):
    with locked_for_pull(rig.mirror), pytest.raises(QualiaError, match="another pull"):
        rig.pull()


def test_each_address_has_a_mirror_by_default(rig, tmp_path):
    rig.seal()
    words = "evidence", "pull", "--url", rig.url
    CliRunner().invoke(app, words, env={"QUALIA_HOME": str(tmp_path)}, catch_exceptions=False)
    assert list(segments_in(Home(tmp_path / f"mirrors/127.0.0.1-{rig.port}"))) == ["run_0.mcap"]


def test_damage_to_the_mirror_is_named_and_mended_but_never_overwritten(rig):
    rig.seal(5)
    rig.pull()
    rig.expire(1, 2)
    rig.pull()
    for number in (0, 3):
        rig.path(number, rig.mirror).unlink()
    rig.path(2, rig.mirror).write_bytes(b"notes")
    verified = rig.qualia("verify")
    assert verified.exit_code == 1
    assert "run_0.mcap: missing from the mirror" in verified.stdout  # although it has expired
    assert "run_2.mcap: cut to 5 of" in verified.stdout
    assert rig.pulled()["added"] == 1
    assert rig.path(2, rig.mirror).read_bytes() == b"notes"
    assert rig.path(3, rig.mirror).read_bytes() == rig.path(3).read_bytes()


@pytest.mark.parametrize("command", ["recover", "pull"])
def test_a_rebuilt_catalog_keeps_what_the_robot_has_expired(rig, command):
    rig.seal(3)
    rig.pull()
    before = segments_in(rig.mirror)
    rig.expire(1, 2)
    rig.pull()
    rig.mirror.catalog.unlink()
    assert "receipts 1 to 3: missing" in rig.qualia("verify").stdout
    rig.pull() if command == "pull" else rig.qualia("recover")
    assert (segments_in(rig.mirror), rig.qualia("verify").exit_code) == (before, 0)


def test_the_routes_serve_only_sealed_segments(rig):
    rig.seal()
    whole = rig.path(0).read_bytes()
    with httpx.Client(base_url=f"{rig.url}/evidence", trust_env=False) as http:
        for name in ("run_0.receipt.json", "..%2F..%2Fkeys%2Fevidence.key", "run_1.mcap"):
            assert http.get(f"segments/{name}").status_code == 404
        for wanted, status, body in (("bytes=9-", 206, whole[9:]), ("bytes=-9", 200, whole)):
            answer = http.get("segments/run_0.mcap", headers={"Range": wanted})
            assert (answer.status_code, answer.content) == (status, body)
        beyond = {"Range": f"bytes={len(whole)}-"}
        assert http.get("segments/run_0.mcap", headers=beyond).status_code == 416
        assert http.get("receipts", params={"first": 2**63}).status_code == 422


def test_the_home_of_an_older_release_is_mirrored(tmp_path):
    archive = ROOT / "test/system/upgrade/home-04af086.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    with closing(EvidenceStore(Home(tmp_path / "home"))) as store, serving(store.home) as agent:
        rig = Rig(store, agent.local_address)
        assert rig.pulled()["missed"] > 0  # that release signed expiries in its catalog alone
        assert (rig.losses(), rig.qualia("verify").exit_code) == ([], 0)
    assert segments_in(rig.mirror) == segments_in(store.home)


def test_an_error_does_not_give_the_home_s_path(rig):
    rig.seal()
    (rig.store.home.keys / "evidence.key").write_text("damaged")
    with pytest.raises(QualiaError, match=r"refused: HOME/keys/evidence\.key is damaged"):
        rig.pull()


@pytest.mark.slow
def test_a_mirror_gives_the_robots_audit_after_the_robot_has_expired_it(tmp_path):
    trial = recorded_run(tmp_path / "robot", fault="lidar_late")

    def audit(home):
        words = "audit", trial.mission_id, "--json", "--home", str(home.path)
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    with closing(EvidenceStore(trial.home)) as store, serving(store.home) as agent:
        rig, on_robot = Rig(store, agent.local_address), audit(trial.home)
        rig.pull()
        newest = store.catalog.newest().sequence
        rig.seal()
        rig.expire(1, newest)
        assert rig.losses() == []
    assert on_robot["cause"]["stage"] == "sensors"
    assert audit(rig.mirror)["cause"] == on_robot["cause"]
    assert not rig.mirror.is_used()
