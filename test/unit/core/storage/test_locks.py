import pytest

from qualia_core.storage.locks import hold_lock, lock_heartbeat, lock_holder


def test_a_heartbeat_is_seen_by_others_and_leaves_the_file_alone(tmp_path):
    path, seen = tmp_path / "lock", []
    with hold_lock(path, "first") as heartbeat:
        written = path.stat().st_mtime_ns, path.read_bytes()
        assert (lock_holder(path), lock_heartbeat(path)) == ("first", "")
        for _ in range(300):
            heartbeat()
            seen.append(lock_heartbeat(path))
        assert len(set(seen) - {""}) == 300
        assert (path.stat().st_mtime_ns, path.read_bytes()) == written
        with pytest.raises(BlockingIOError), hold_lock(path, "second"):
            pass
    assert (lock_holder(path), lock_heartbeat(path)) == (None, "")
