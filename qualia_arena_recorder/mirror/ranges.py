"""Sets of sequence numbers. Their cost follows the gaps between the numbers, not their count."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Annotated

from pydantic import ConfigDict, Field, RootModel, field_validator

from qualia_arena_recorder.receipts import MAX_SEQUENCE

Sequence = Annotated[int, Field(ge=0, le=MAX_SEQUENCE)]


class Ranges(RootModel[tuple[tuple[Sequence, Sequence], ...]]):
    """Pairs of a first and a last number. They are in order, and neither touch nor overlap."""

    model_config = ConfigDict(frozen=True)
    root: tuple[tuple[Sequence, Sequence], ...] = ()

    @field_validator("root")
    @classmethod
    def _merged(cls, pairs: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        merged: list[tuple[int, int]] = []
        for first, last in sorted(pair for pair in pairs if pair[0] <= pair[1]):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return tuple(merged)

    @classmethod
    def span(cls, first: int, last: int) -> "Ranges":
        return cls(((first, last),) if first <= last else ())

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "Ranges":
        pairs: list[tuple[int, int]] = []
        for number in numbers:
            continues = pairs and pairs[-1][1] == number - 1
            pairs.append((pairs.pop()[0] if continues else number, number))
        return cls(tuple(pairs))

    @property
    def count(self) -> int:
        return sum(last - first + 1 for first, last in self.root)

    @property
    def last(self) -> int:
        """0 if it is empty."""
        return self.root[-1][1] if self else 0

    def __bool__(self) -> bool:
        return bool(self.root)

    def __contains__(self, number: int) -> bool:
        position = bisect_right(self.root, (number, MAX_SEQUENCE))
        return position > 0 and number <= self.root[position - 1][1]

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges(self.root + other.root)

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        left, holes = [], list(reversed(other.root))
        for first, last in self.root:
            while holes and holes[-1][0] <= last:
                hole_first, hole_last = holes[-1]
                if first < hole_first:
                    left.append((first, hole_first - 1))
                first = max(first, hole_last + 1)
                if hole_last > last:
                    break
                holes.pop()
            if first <= last:
                left.append((first, last))
        return Ranges(tuple(left))
