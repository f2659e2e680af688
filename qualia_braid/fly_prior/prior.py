"""The fly prior: a table of fruit-fly cell types that sets the planner's `belief_risk`.

This is a convention, not a claim about flies.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from qualia_core.settings.schema import clamp_coupling_scale

ADAPTATION_FACTOR = 1.1
DIMORPHISMS = (
    "isomorphic",
    "male-specific",
    "sexually dimorphic",
    "potentially male-specific",
    "potentially sexually dimorphic",
)


@dataclass(frozen=True)
class BeliefRisk:
    """The `belief_risk` block of a planner request. Both are 0–1, and 0 with the prior off."""

    uncertainty_weight: float = 0.0
    semantic_novelty: float = 0.0


@dataclass(frozen=True)
class CellType:
    name: str
    in_strength: float
    dimorphism: str = "isomorphic"

    def __post_init__(self) -> None:
        if not 0 <= self.in_strength < math.inf:
            raise ValueError(f"the in-strength of {self.name!r} must be finite and not negative")
        if self.dimorphism not in DIMORPHISMS:
            raise ValueError(
                f"the dimorphism of {self.name!r} is {self.dimorphism!r:.40}, "
                f"not one of: {', '.join(DIMORPHISMS)}"
            )

    @property
    def sex_specific(self) -> bool:
        return self.dimorphism != "isomorphic"


@dataclass(frozen=True)
class FlyPrior:
    types: tuple[CellType, ...]

    def __post_init__(self) -> None:
        if not any(cell.in_strength for cell in self.types):
            raise ValueError("no coupled type has any input")
        [(name, count)] = Counter(cell.name for cell in self.types).most_common(1)
        if count > 1:
            raise ValueError(f"{name!r} is coupled {count} times")

    def factors(self, scale: float = 1.0) -> list[float]:
        """Each type's in-strength as a fraction of the strongest, times the coupling scale."""
        peak = max(cell.in_strength for cell in self.types)
        return [cell.in_strength / peak * clamp_coupling_scale(scale) for cell in self.types]

    def couple(self, belief: Sequence[float], scale: float = 1.0) -> tuple[list[float], float]:
        """Scale a belief vector, one entry per type. Returns it with the sum of the factors."""
        factors = self.factors(scale)
        return [b * f for b, f in zip(belief, factors, strict=True)], sum(factors)

    def risk(self, scale: float = 1.0) -> BeliefRisk:
        sex_specific, total = self.couple([cell.sex_specific for cell in self.types], scale)
        return BeliefRisk(min(total / len(self.types), 1.0), sum(sex_specific) / total)


def adapt_coupling_scale(scale: float, *, failed: bool, baseline: float = 1.0) -> float:
    """Raise the scale by 10% after a failed mission, or else lower it towards `baseline`."""
    if failed:
        return clamp_coupling_scale(scale * ADAPTATION_FACTOR)
    return clamp_coupling_scale(max(scale / ADAPTATION_FACTOR, min(baseline, scale)))


# Whole-CNS input synapses of twelve types in the Janelia FlyEM Male CNS, male-cns:v1.0
# (Berg et al., CC BY 4.0).
DEFAULT_PRIOR = FlyPrior(
    (
        CellType("EPG", 205_511),
        CellType("PEN_a(PEN1)", 43_297),
        CellType("PEN_b(PEN2)", 43_095),
        CellType("Delta7", 51_707),
        CellType("PFNd", 48_768),
        CellType("hDeltaB", 46_924),
        CellType("FC2B", 42_364),
        CellType("PFL3", 60_811),
        CellType("DNa02", 49_357),
        CellType("LAL300m", 7_926, "male-specific"),
        CellType("LAL303m", 6_482, "male-specific"),
        CellType("oviIN", 54_593, "sexually dimorphic"),
    )
)
