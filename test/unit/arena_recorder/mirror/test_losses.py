"""What a mirror shows of a robot whose evidence has expired, or has been tampered with."""

import shutil

import pytest

from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from support.mirror_rig import segments_in


@pytest.fixture
def mirrored(rig):
    """Five segments, `run_0` to `run_4`, with the sequence numbers 1 to 5."""
    rig.seal(5)
    rig.pull()
    return segments_in(rig.mirror)


@pytest.mark.parametrize("forget", [False, True])
def test_expiry_is_no_loss_and_the_mirror_keeps_what_expired(rig, mirrored, forget):
    rig.seal(4)
    rig.expire(1, 7, forget=forget)
    pulled = rig.pulled()
    assert (pulled["added"], pulled["missed"], pulled["losses"]) == (2, 2, [])
    assert pulled["is_joined"] is not forget
    assert segments_in(rig.mirror) == mirrored | segments_in(rig.store.home)
    assert rig.qualia("list").stdout.count("expired on the robot") == 5
    verified = rig.qualia("verify")
    assert (verified.exit_code, verified.stdout.startswith("7 segments")) == (0, True)
    rig.expire(8, 8)
    assert (rig.pulled()["is_joined"], rig.losses()) == (True, [])
    assert [path.name for path in (rig.mirror.path / "expired").iterdir()] == ["1-8.json"]


def test_removal_of_the_newest_shows_although_the_robot_verifies(rig, mirrored):
    rig.remove(4, 5)
    assert rig.qualia("verify", home=rig.store.home).exit_code == 0
    for done in (rig.pull(), rig.qualia("verify"), rig.pull()):
        named = [line.split(":")[0] for line in done.stdout.splitlines() if "no signed" in line]
        assert (done.exit_code, named) == (1, ["run_3.mcap", "run_4.mcap"])
        assert "--acknowledge" in done.stdout
    assert segments_in(rig.mirror) == mirrored
    assert rig.qualia("list").stdout.count("removed on the robot") == 2


@pytest.mark.parametrize("sealed", [1, 2, 4])
@pytest.mark.parametrize("is_seen_between", [False, True])
def test_new_segments_over_the_same_numbers_go_to_a_fork(rig, mirrored, sealed, is_seen_between):
    rig.remove(4, 5)
    if is_seen_between:
        rig.pull()
    rig.seal(sealed)
    pulled, fork = rig.pulled(), Home(rig.mirror.path / "fork")
    assert rig.losses() == [("run_3.mcap", "replaced"), ("run_4.mcap", "replaced")]
    assert (segments_in(rig.mirror), segments_in(fork)) == (mirrored, segments_in(rig.store.home))
    assert pulled["downloaded_bytes"] == rig.store.catalog.kept_bytes("sequence > 3")
    assert (rig.qualia("verify").exit_code, rig.qualia("verify", home=fork).exit_code) == (1, 0)
    assert str(fork.path) in rig.pull().stdout
    rig.seal(3)
    rig.expire(1, 3 + sealed + 2, forget=True)
    assert (rig.pulled()["home"], segments_in(rig.mirror)) == (str(fork.path), mirrored)


def test_a_fork_shows_after_it_has_expired(rig, mirrored):
    rig.remove(5, 5)
    rig.seal(4)
    rig.expire(1, 7)
    assert rig.losses() == [("run_4.mcap", "replaced")]


def test_removal_shows_of_what_was_signed_for_but_never_pulled(rig, mirrored, monkeypatch):
    rig.seal(2)
    with monkeypatch.context() as patch, pytest.raises(QualiaError):  # noqa: PT012
        patch.setattr("qualia_arena_recorder.mirror.pull.SPARE_BYTES", 10**18)
        rig.pull()
    rig.remove(6, 7)
    assert rig.losses() == [((6, 7), "removed")]


def test_an_acknowledged_loss_stays_on_record_and_a_new_one_fails(rig, mirrored):
    rig.remove(2, 2)
    assert (rig.pull().exit_code, rig.pull("--acknowledge").exit_code) == (1, 0)
    verified = rig.qualia("verify")
    assert (rig.pull().exit_code, verified.exit_code) == (0, 0)
    assert "run_1.mcap: removed from the robot" in verified.stdout
    rig.path(3).unlink()
    assert rig.pull().exit_code == 1


def test_a_later_expiry_does_not_excuse_a_removal_but_restoring_it_does(rig, mirrored):
    for number in (0, 2):
        rig.path(number).unlink()
    assert rig.losses() == [("run_0.mcap", "removed"), ("run_2.mcap", "removed")]
    rig.expire(1, 1)
    shutil.copy(rig.path(2, rig.mirror), rig.path(2))
    assert rig.losses() == [("run_0.mcap", "removed")]


def test_an_expiry_counts_only_if_it_is_signed(rig, mirrored):
    rig.path(1).unlink()
    rig.sql("UPDATE segments SET expiry_signature = signature WHERE sequence = 2")
    assert rig.losses() == [("run_1.mcap", "removed")]


def test_a_bad_segment_is_named_and_holds_up_no_other(rig):
    rig.seal(7)
    rig.path(0).write_bytes(rig.path(0).read_bytes()[::-1])
    rig.path(1).write_bytes(rig.path(1).read_bytes()[:-1])
    rig.path(2).unlink()
    rig.sql("UPDATE segments SET body = replace(body, 'false', 'true') WHERE sequence = 4")
    rig.remove(6, 6)
    expected = {
        *(("run_0.mcap", "changed"), ("run_1.mcap", "changed"), ("run_2.mcap", "removed")),
        *(((4, 4), "unsigned"), ((6, 6), "removed")),
    }
    assert set(rig.losses()) == set(rig.losses()) == expected
    assert sorted(segments_in(rig.mirror)) == ["run_4.mcap", "run_6.mcap"]
    assert rig.qualia("verify").stdout.startswith("2 segments are as they were sealed")
    rig.pull("--acknowledge")
    assert rig.pulled()["downloaded_bytes"] == 0


def test_a_catalog_that_awaits_its_rebuild_is_no_removal(rig, mirrored):
    rig.sql("DELETE FROM segments")
    with pytest.raises(QualiaError, match="evidence recover"):
        rig.pull()
    rig.store.recover()
    assert rig.losses() == []


def test_another_key_is_refused_until_it_is_given(rig, mirrored):
    old = rig.qualia("key").stdout.strip()
    (rig.store.home.keys / "evidence.key").unlink()
    rig.restart()
    rig.seal()
    for words, why in (((), "has pinned"), (("--key", old), "not the one"), (("--key", ""), "64")):
        with pytest.raises(QualiaError, match=why):
            rig.pull(*words)
    assert (segments_in(rig.mirror), len(list(rig.mirror.keys.iterdir()))) == (mirrored, 1)
    new = rig.qualia("key", home=rig.store.home).stdout
    assert rig.pulled("--key", new.upper())["added"] == 1
    assert (rig.pull().exit_code, rig.qualia("verify").exit_code) == (0, 0)
    assert rig.qualia("key").stdout == new


def test_a_first_pull_takes_the_receipts_of_former_keys(rig):
    rig.seal()
    (rig.store.home.keys / "evidence.key").unlink()
    rig.restart()
    rig.seal()
    with pytest.raises(QualiaError, match="not the one"):
        rig.pull("--key", "0" * 64)
    assert not rig.mirror.path.exists()
    assert (rig.pulled()["added"], rig.qualia("verify").exit_code) == (2, 0)


def test_a_wiped_robot_is_a_removal_of_everything(rig, mirrored):
    shutil.rmtree(rig.store.home.path)
    rig.restart()
    rig.seal(2)
    assert rig.pull("--key", rig.store.keys.fingerprint()).exit_code == 1
    assert rig.losses() == [(name, "replaced") for name in sorted(mirrored)]
    assert segments_in(rig.mirror) == mirrored
    assert segments_in(Home(rig.mirror.path / "fork")) == segments_in(rig.store.home)
