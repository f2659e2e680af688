import io

import numpy as np
from PIL import Image

from qualia_core.state.site import MapPose, Site
from qualia_sim.rehearsal.picture import CAPTION_PX, draw
from qualia_sim.rehearsal.report import Summary, report_of
from support.rehearsals import SITE, START, scenario, variant


def drawn(order, site=SITE):
    """The pixels below the caption, of a variant that stayed at the start."""
    rehearsed = scenario(order, site=site, limit_s=3600)
    stayed = variant(1).model_copy(update={"track": [(START.x, START.y)] * 2})
    report = report_of("flat", [rehearsed], [Summary.of("defaults", rehearsed, [stayed])])
    with Image.open(io.BytesIO(draw(report, rehearsed))) as image:
        return np.asarray(image, int)[CAPTION_PX + 1 :]


def test_a_name_at_the_right_edge_is_drawn_to_the_left_of_its_place():
    site = Site(places={"the far end of the garden": MapPose(x=60.0, y=1.0)})
    pixels = drawn({"kind": "goto", "place": "the far end of the garden"}, site)
    is_inked = (pixels.max(axis=2) < 100).any(axis=0)
    assert is_inked[-150:-50].any()
    assert not is_inked[-20:-1].any()


def test_only_an_area_to_cover_is_green():
    def has_green(order):
        red, green, _ = drawn(order).T
        return (green - red > 25).sum() > 1000

    assert has_green({"kind": "cover", "area": [[1, 1], [2, 1], [2, 2]]})
    assert not has_green({"kind": "cover"})
