"""A small flat with a site, and variants that were never run."""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.settings import Settings, load_settings
from qualia_core.state.site import MapPose, Site
from qualia_sim.rehearsal.conditions import Conditions
from qualia_sim.rehearsal.scenario import prepare_all
from qualia_sim.rehearsal.variant import Trouble, Variant

START = MapPose(x=1.0, y=1.0, yaw=0.0)
SITE = Site(places={"home": START, "desk": MapPose(x=1.8, y=1.0), "safe": MapPose(x=4.3, y=2.5)})


def flat():
    """A room of 5 × 3 m. `safe` is in a closed cupboard."""
    cells = np.full((60, 100), OCCUPIED, np.int8)
    cells[2:-2, 2:-2] = FREE
    cells[38:, 70:] = OCCUPIED
    cells[42:-2, 74:-2] = FREE
    return Grid(cells, 0.05, (0.0, 0.0))


def scenario(order, flags=None, *, site=SITE, start=START, limit_s=60.0, robot=None):
    settings = load_settings(flags=flags, robot=robot)
    return prepare_all(order, [settings], flat(), site, start, False, limit_s)[0]


def variant(seed, time_s=10.0, *troubles):
    """Each trouble is a code, x and y."""
    return Variant(
        seed=seed,
        conditions=Conditions.draw(seed, None, Settings()),
        succeeded=not troubles,
        time_s=time_s,
        reason="",
        distance_m=1.0,
        contacts=0,
        troubles=[Trouble(code=c, reason=c, x=x, y=y, time_s=1.0) for c, x, y in troubles],
    )
