"""The belief arena: eight belief slots and a ledger of decisions, in one shared-memory region."""

import struct
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from qualia_braid.belief.ring import Ring
from qualia_core.geometry.pose import Floats, Velocity
from qualia_core.state.stop_latch import LATCHES_SIZE

MAX_DIMENSIONS = 64
_SLOT_HEADER = struct.Struct("<qdQ")  # stamp, free energy, dimensions
_SLOT_PAYLOAD = _SLOT_HEADER.size + 4 * MAX_DIMENSIONS * 4
_SLOT_SIZE = Ring.size(_SLOT_PAYLOAD, capacity=4)
_ROW = struct.Struct("<qqdd")
_LEDGER_SIZE = Ring.size(_ROW.size, capacity=256)
HANDOVER_SIZE = 4096
_HANDOVER_RING_SIZE = Ring.size(HANDOVER_SIZE, capacity=2)


class Layer(IntEnum):
    """What each slot estimates. `belief` writes all but the last, which is the world model's."""

    SCAN = 0
    MOTION = 1
    CLEARANCE = 2
    PROGRESS = 3
    COVERAGE = 4
    POSE = 5
    TEMPO = 6
    LATENT = 7


ARENA_SIZE = LATCHES_SIZE + len(Layer) * _SLOT_SIZE + _HANDOVER_RING_SIZE + _LEDGER_SIZE
"""The whole region, which begins with the latches of the stop and the disarm."""


@dataclass(frozen=True, eq=False)
class Belief:
    """One commit. The four vectors are equally long, and the stamp is on the steady clock."""

    stamp_ns: int
    mean: Floats
    precision: Floats
    prediction: Floats
    residual: Floats
    free_energy: float


@dataclass(frozen=True)
class LedgerRow:
    """One decision of `drive`: the stamp of the belief it acted on, when, and what it sent."""

    belief_ns: int
    decided_ns: int
    velocity: Velocity


class Arena:
    """Each slot, and the ledger, has exactly one writer."""

    def __init__(self, memory: memoryview) -> None:
        slots = memory[LATCHES_SIZE:]
        self._slots = [
            Ring(slots[layer * _SLOT_SIZE :][:_SLOT_SIZE], _SLOT_PAYLOAD) for layer in Layer
        ]
        self.handover = Ring(slots[len(Layer) * _SLOT_SIZE :][:_HANDOVER_RING_SIZE], HANDOVER_SIZE)
        """State that `drive` saves for its next process, in case it is restarted."""
        self._ledger = Ring(memory[ARENA_SIZE - _LEDGER_SIZE : ARENA_SIZE], _ROW.size)

    def commit(self, layer: Layer, belief: Belief) -> None:
        dimensions = len(belief.mean)
        vectors = np.zeros((4, MAX_DIMENSIONS), "<f4")
        vectors[:, :dimensions] = belief.mean, belief.precision, belief.prediction, belief.residual
        header = _SLOT_HEADER.pack(belief.stamp_ns, belief.free_energy, dimensions)
        self._slots[layer].append(header + vectors.tobytes())

    def read(self, layer: Layer) -> Belief | None:
        if (payload := self._slots[layer].newest()) is None:
            return None
        stamp_ns, free_energy, dimensions = _SLOT_HEADER.unpack_from(payload)
        vectors = np.frombuffer(payload, "<f4", offset=_SLOT_HEADER.size).reshape(4, -1)
        mean, precision, prediction, residual = vectors[:, :dimensions].astype(np.float64)
        return Belief(stamp_ns, mean, precision, prediction, residual, free_energy)

    def newest_commit_ns(self) -> int | None:
        payloads = (slot.newest() for slot in self._slots)
        return max((_SLOT_HEADER.unpack_from(p)[0] for p in payloads if p), default=None)

    def append_row(self, row: LedgerRow) -> None:
        self._ledger.append(_ROW.pack(row.belief_ns, row.decided_ns, *row.velocity))

    def newest_row(self) -> LedgerRow | None:
        if (payload := self._ledger.newest()) is None:
            return None
        belief_ns, decided_ns, *velocity = _ROW.unpack(payload)
        return LedgerRow(belief_ns, decided_ns, Velocity(*velocity))


class BeliefClock:
    """Measures the age and the lag of the beliefs in an arena."""

    def __init__(self, arena: Arena, started_ns: int) -> None:
        self._arena = arena
        self._started_ns = started_ns

    def age_ns(self, now_ns: int) -> int:
        """How old the newest commit is. With none yet, it counts from this clock's start."""
        commit_ns = self._arena.newest_commit_ns()
        return max(now_ns - (self._started_ns if commit_ns is None else commit_ns), 0)

    def decision_latency_ns(self) -> int:
        """Belief lag: how far the newest decision's belief is behind the newest commit."""
        commit_ns, row = self._arena.newest_commit_ns(), self._arena.newest_row()
        if commit_ns is None or row is None or not row.belief_ns:  # it acted on no belief
            return 0
        return max(commit_ns - row.belief_ns, 0)
