import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.database import open_database
from qualia_jepa_runtime.model.checkpoint import MAX_BYTES
from qualia_jepa_runtime.registry import pruning
from qualia_jepa_runtime.registry import registry as registry_module
from qualia_jepa_runtime.registry.records import Gate
from qualia_jepa_runtime.registry.registry import ModelRefusedError, Registry, UnknownModelError
from support.learning import promote

FAILED = [Gate(name="digests", passed=False, detail="no")]


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def registry(home):
    with closing(Registry(home)) as registry:
        yield registry


def test_rollback_goes_to_the_last_good_generation_and_never_to_a_rolled_back_one(home, registry):
    for data in (b"1", b"2"):
        promote(home, data)
    assert registry.roll_back(2, "bad", 5).generation == 1
    assert promote(home, b"3").generation == 3
    assert registry.roll_back(3, "worse", 6).generation == 1
    assert registry.roll_back(1, "all bad", 7) == registry.folder.pointer()
    assert (registry.pointer().generation, registry.pointer().rolled_back) == (0, "all bad")
    assert "has been rolled back" in promote(home, b"2").reason


def test_a_refusal_and_a_stale_request_move_nothing(home, registry):
    with pytest.raises(ModelRefusedError, match="no model"):
        registry.roll_back(0, "why not", 1)
    promote(home, b"1")
    promote(home, b"2")
    before = registry.folder.pointer()
    assert registry.conclude(registry.submit(b"3"), 2, FAILED, 3).reason == "refused: digests: no"
    assert "replaced" in registry.conclude(registry.submit(b"4"), 1, [], 3).reason
    with pytest.raises(ModelRefusedError, match="1 is not current"):
        registry.roll_back(1, "late", 4)
    with pytest.raises(ModelRefusedError, match="at most"):
        registry.submit(bytes(MAX_BYTES + 1))
    assert registry.folder.pointer() == before
    assert not registry.waiting()


def test_approval_names_an_operator_and_belongs_to_one_generation(home, registry):
    promote(home, b"1")
    for nobody in ("", "  ", "\x1b[2J", "x" * 65):
        with pytest.raises(ModelRefusedError, match="name"):
            registry.approve(1, nobody, 2)
    with pytest.raises(UnknownModelError):
        registry.approve(2, "Zoë", 2)
    registry.approve(1, " Zoë ", 2)
    assert registry.folder.pointer().approved_by == "Zoë"
    promote(home, b"2")
    assert registry.folder.pointer().approved_by == ""
    assert registry.roll_back(2, "bad", 3).approved_by == "Zoë"
    with pytest.raises(ModelRefusedError, match="rolled back"):
        registry.approve(2, "Zoë", 4)


@pytest.mark.parametrize("statement", ["DELETE FROM rounds", "UPDATE moves SET target = 9"])
def test_history_is_append_only(home, registry, statement):
    promote(home, b"1")
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        registry.database.execute(statement)


def test_a_corrupt_pointer_is_rewritten_and_a_newer_one_is_left_alone(home, registry):
    promote(home, b"1")
    registry.folder.pointer_file.write_bytes(b"\0\xff")
    assert registry.sync_pointer().generation == registry.folder.pointer().generation == 1
    registry.folder.pointer_file.write_text('{"version": 2}')
    with pytest.raises(QualiaError, match="newer"):
        Registry(home)
    assert registry.folder.pointer_file.read_text() == '{"version": 2}'


class PowerCutError(Exception):
    pass


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["promote", "refuse", "roll back"]), st.integers(0, 4))))
def test_a_crash_at_any_step_leaves_one_valid_generation(tmp_path_factory, actions):
    home = Home(tmp_path_factory.mktemp("home"))
    steps = [
        (registry_module, "write_atomically"),
        (Registry, "_move"),
        (registry_module, "write_model"),
    ]

    def cut(*_, **__):
        raise PowerCutError

    for number, (action, crash) in enumerate(actions):
        with closing(Registry(home)) as registry, pytest.MonkeyPatch.context() as patch:
            before = registry.pointer()
            if crash < len(steps):
                patch.setattr(*steps[crash], cut)
            with suppress(PowerCutError, ModelRefusedError):
                if action == "roll back":
                    registry.roll_back(before.generation, "test", number)
                else:
                    gates = FAILED if action == "refuse" else []
                    registry.conclude(registry.submit(b"%d" % number), before.generation, gates, 1)
            assert registry.folder.pointer() in (before, registry.pointer())
        with closing(Registry(home)) as registry:
            pointer, overview = registry.folder.pointer(), registry.overview()
            good = [g.generation for g in overview.generations if g.rolled_back is None]
            assert pointer.generation == max(good, default=0)
            assert all((r.generation or 0) <= len(overview.generations) for r in overview.rounds)
            assert not good or registry.folder.candidate_file(pointer.candidate).exists()


def test_old_files_are_removed_and_a_rollback_passes_over_them(home, registry, monkeypatch):
    monkeypatch.setattr(pruning, "FILES_KEPT", 2)
    for number in range(1, 6):
        promote(home, b"%d" % number)
        if number == 1:
            registry.approve(1, "Zoë", 1)
    registry.submit(b"waits")
    for data in (b"a", b"b", b"c"):
        registry.conclude(registry.submit(data), 5, FAILED, 1)
    files = sorted(path.read_bytes() for path in home.path.glob("models/candidates/*"))
    assert files == [b"1", b"4", b"5", b"b", b"c", b"waits"]
    with pytest.raises(QualiaError, match="no longer kept"):
        registry.approve(2, "Zoë", 1)
    assert [registry.roll_back(number, "bad", 2).generation for number in (5, 4, 1)] == [4, 1, 0]


def test_only_old_refusals_leave_the_history(home, registry):
    promote(home, b"good")
    refusal = registry.conclude(registry.submit(b"bad"), 1, FAILED, 1).model_dump_json()
    with registry.transaction():
        rows = [(number, refusal) for number in range(3, 1100)]
        registry.database.executemany("INSERT INTO rounds VALUES (?, '', ?)", rows)
    assert registry.conclude(registry.submit(b"worse"), 1, FAILED, 1).number == 1100
    numbers = [number for (number,) in registry.database.execute("SELECT number FROM rounds")]
    assert numbers == [1, *range(101, 1101)]


def test_only_so_many_imports_may_wait(registry):
    for number in (*range(pruning.MAX_WAITING), 0):
        registry.submit(b"%d" % number)
    with pytest.raises(ModelRefusedError, match="waiting"):
        registry.submit(b"one more")


def test_a_rollback_keeps_from_to_when_and_who_and_the_approval(home, registry):
    for data in (b"1", b"2"):
        promote(home, data)
    registry.approve(2, "Ada", 5)
    registry.approve(2, "Bo", 6)
    with pytest.raises(ModelRefusedError, match="printable"):
        registry.roll_back(2, "bad", 7, by="\x1b[2J")
    registry.roll_back(2, "bad", 8, by=" Cy ")
    first, second = registry.generations()
    assert (second.approved_by, second.approved_ns) == ("Bo", 6)
    assert (second.rolled_back_to, second.rolled_back_ns, second.rolled_back_by) == (1, 8, "Cy")
    assert (first.approved_ns, first.rolled_back_ns, first.rolled_back_to) == (None,) * 3
    assert [approval.by for approval in registry.approvals()] == ["Ada", "Bo"]


def test_a_rollback_from_before_names_were_kept_still_has_its_time(home):
    path = home.path / "models/registry.sqlite"
    with closing(open_database(path, registry_module.MIGRATIONS[:2])) as old, old:
        old.execute("INSERT INTO moves VALUES (1, 5, 0, 1, 'a', NULL), (2, 9, 1, 0, NULL, 'bad')")
    with closing(Registry(home)) as registry:
        (one,) = registry.generations()
    assert (one.promoted_ns, one.rolled_back_ns, one.rolled_back_to) == (5, 9, 0)
    assert (one.rolled_back, one.rolled_back_by) == ("bad", "")
