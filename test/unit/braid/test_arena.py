import subprocess
import sys
import uuid

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qualia_braid.belief.arena import ARENA_SIZE, Arena, Belief, BeliefClock, Layer, LedgerRow
from qualia_braid.belief.ring import Ring
from qualia_core.geometry.pose import Velocity
from qualia_core.storage.shared_memory import attach, owned_region
from support.waiting import until

WRITER = """
import sys
import numpy as np
from qualia_braid.belief.arena import Arena, Belief, Layer, LedgerRow
from qualia_core.geometry.pose import Velocity
from qualia_core.storage.shared_memory import attach

arena = Arena(attach(sys.argv[1]))
for n in range(1, 2**24):
    vector = np.full(64, n)
    arena.commit(Layer.SCAN, Belief(n, vector, vector, vector, vector, n))
    arena.append_row(LedgerRow(n, n, Velocity(n, n)))
"""


def belief(stamp_ns):
    return Belief(stamp_ns, *np.arange(12.0).reshape(4, 3), 0.5)


def test_a_slot_reads_back_and_the_others_stay_unwritten(arena):
    arena.commit(Layer.MOTION, belief(9))
    read = arena.read(Layer.MOTION)
    assert (read.stamp_ns, read.free_energy) == (9, 0.5)
    vectors = [read.mean, read.precision, read.prediction, read.residual]
    assert np.ravel(vectors).tolist() == list(range(12))
    assert [layer for layer in Layer if arena.read(layer)] == [Layer.MOTION]
    assert arena.newest_row() is None


def test_belief_lag_is_zero_without_a_commit_or_a_row_or_when_the_row_is_newer(arena):
    clock = BeliefClock(arena, started_ns=0)
    assert clock.decision_latency_ns() == 0
    arena.append_row(LedgerRow(500, 600, Velocity()))
    assert clock.decision_latency_ns() == 0
    arena.commit(Layer.SCAN, belief(400))
    assert clock.decision_latency_ns() == 0
    arena.append_row(LedgerRow(0, 700, Velocity()))  # as when `drive` halts, on no belief
    assert clock.decision_latency_ns() == 0

    no_rows = Arena(memoryview(bytearray(ARENA_SIZE)))
    no_rows.commit(Layer.SCAN, belief(400))
    assert BeliefClock(no_rows, started_ns=0).decision_latency_ns() == 0


def test_belief_lag_runs_from_the_newest_row_to_the_newest_slot(arena):
    for stamp_ns in range(1, 1001):  # wraps the ledger
        arena.append_row(LedgerRow(stamp_ns, stamp_ns, Velocity()))
    arena.commit(Layer.LATENT, belief(1700))
    arena.commit(Layer.SCAN, belief(1200))
    assert BeliefClock(arena, started_ns=0).decision_latency_ns() == 700


@given(st.sets(st.integers(0, Ring.size(16, 4) - 1)))
def test_stores_seen_in_any_order_give_the_old_record_or_the_new(landed):
    """What a reordering processor, or a writer killed half-way, can leave in memory."""
    before = bytearray(Ring.size(16, 4))
    for value in range(1, 7):
        Ring(memoryview(before), 16).append(bytes([value]) * 16)
    after = bytearray(before)
    Ring(memoryview(after), 16).append(b"\7" * 16)
    for new, old in ((after, before), (before, after)):
        mixed = bytearray(new[i] if i in landed else old[i] for i in range(len(old)))
        assert Ring(memoryview(mixed), 16).newest() in (b"\6" * 16, b"\7" * 16)


def test_a_reader_racing_a_writer_in_another_process_never_sees_a_torn_slot():
    name = f"qualia-test-{uuid.uuid4().hex}"
    with owned_region(name, ARENA_SIZE):
        arena = Arena(attach(name))
        writer = subprocess.Popen([sys.executable, "-c", WRITER, name])
        try:
            until(arena.newest_row, "the writer")
            seen, reads = set(), 0
            while len(seen) < 10 or reads < 20_000:
                assert writer.poll() is None
                reads += 1
                read, row = arena.read(Layer.SCAN), arena.newest_row()
                vectors = [read.mean, read.precision, read.prediction, read.residual]
                assert {*np.ravel(vectors), read.free_energy} == {read.stamp_ns}
                assert {row.decided_ns, *row.velocity} == {row.belief_ns}
                seen.add(read.stamp_ns)
        finally:
            writer.kill()
            writer.wait()
        assert arena.read(Layer.SCAN).stamp_ns >= max(seen)  # the kill corrupted nothing
