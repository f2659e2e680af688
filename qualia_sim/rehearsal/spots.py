"""Groups the variants' troubles by where they happened."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from qualia_core.state.site import Site
from qualia_sim.rehearsal.variant import Trouble, Variant

RADIUS_M = 1.0


class Spot(BaseModel):
    x: float
    y: float
    seeds: list[int] = Field(description="Of the variants that had trouble here.")
    codes: dict[str, int] = Field(description="How many variants had each code here.")
    reason: str = Field(description="An example, of the most frequent code.")
    near: str | None = Field(description="The nearest place or dock, in a straight line.")
    near_m: float | None


def find_spots(variants: Sequence[Variant], site: Site) -> list[Spot]:
    """Leader clustering: a trouble joins the nearest spot that began within `RADIUS_M`.

    Unlike single linkage, it cannot chain a whole corridor into one spot. The worst comes first.
    """
    leaders: list[complex] = []
    groups: list[list[tuple[int, Trouble]]] = []
    for variant in variants:
        for trouble in variant.troubles:
            gaps_m = np.abs(np.array(leaders) - (at := complex(trouble.x, trouble.y)))
            if gaps_m.min(initial=math.inf) > RADIUS_M:
                leaders.append(at)
                groups.append([(variant.seed, trouble)])
            else:
                groups[gaps_m.argmin()].append((variant.seed, trouble))
    return sorted((_spot(group, site) for group in groups), key=lambda spot: -len(spot.seeds))


def _spot(group: list[tuple[int, Trouble]], site: Site) -> Spot:
    x, y = np.mean([(each.x, each.y) for _, each in group], axis=0).tolist()
    once_each = dict.fromkeys((seed, each.code) for seed, each in group)
    codes = dict(Counter(code for _, code in once_each).most_common())
    named = [*site.places.items(), *((name, dock.pose) for name, dock in site.docks.items())]
    nearest = min(((math.hypot(at.x - x, at.y - y), name) for name, at in named), default=None)
    return Spot(
        x=round(x, 2),
        y=round(y, 2),
        seeds=sorted({seed for seed, _ in group}),
        codes=codes,
        reason=next(each.reason for _, each in group if each.code == next(iter(codes))),
        near=nearest[1] if nearest else None,
        near_m=round(nearest[0], 2) if nearest else None,
    )
