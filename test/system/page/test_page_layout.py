"""The map on small screens, on an agent with no ROS behind it."""

from itertools import combinations

import pytest
import shapely
from playwright.sync_api import expect

from qualia_core.state.site import MapPose, Site
from qualia_core.storage.files import write_model
from support.browser import PHONE
from support.operator_page import CAMERA
from support.page_rig import patrol, room
from support.waiting import until

NAMES = "the kitchen table that stands by the big window", "reception", "lab", "store", "lift"
SIZES = {"phone": (390, 844), "small": (320, 568), "sideways": (844, 390), "tablet": (768, 1024)}
DRAWN = f"""async () => {{
    const {{ adjust, toScreen }} = await {CAMERA};
    const map = document.getElementById("map");
    const [context, origin, labels] = [map.getContext("2d"), map.getBoundingClientRect(), []];
    context.fillText = (text, x, y) => {{
        const half = context.measureText(text).width / 2;
        labels.push([x - half, y - 7, x + half, y + 7]);
    }};
    context.clearRect = () => (labels.length = 0);
    adjust({{}});
    await new Promise(requestAnimationFrame);
    delete context.fillText;
    delete context.clearRect;
    const over = [...document.querySelectorAll("#atlas :is(.bar, #hint, #queue, .bottom)")];
    const boxOf = ({{ x, y, right, bottom }}) =>
        [x - origin.x, y - origin.y, right - origin.x, bottom - origin.y];
    return {{
        labels,
        canvas: boxOf(origin),
        room: [...toScreen([0, 12]), ...toScreen([8, 0])],
        over: over.filter((e) => e.offsetHeight).map((e) => boxOf(e.getBoundingClientRect())),
    }};
}}"""


def test_no_toolbar_covers_the_fitted_map_and_no_label_another(stack, visit):
    def drawn():
        shapes = page.evaluate(DRAWN)
        canvas, floor = shapely.box(*shapes["canvas"]), shapely.box(*shapes["room"])
        labels, over = ([shapely.box(*box) for box in shapes[key]] for key in ("labels", "over"))
        is_clear = canvas.contains(floor) and not any(map(floor.intersects, over))
        return labels and is_clear and (canvas, floor, labels)

    places = {name: MapPose(x=0.3 + 0.2 * i, y=6 + 0.1 * i) for i, name in enumerate(NAMES)}
    stack.run.map_folder.mkdir(parents=True)
    write_model(stack.run.site_path, Site(places=places))
    stack.agent.scene_cache.on_map(lambda: room(8, 12))
    stack.agent.status.mission = patrol("paused")  # which the map lists
    page = visit(PHONE)
    expect(page.locator("#queue")).to_contain_text("Patrol hall → lab")
    for name, (width, height) in SIZES.items():
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator("body")).to_have_css("width", f"{width}px")
        page.evaluate("new Promise(requestAnimationFrame)")  # in which the map is resized
        canvas, floor, labels = until(drawn, f"a clear map on a {name} screen")
        assert floor.area > 0.1 * canvas.area, name
        assert len(labels) >= 2, name
        assert all(map(canvas.contains, labels)), name
        assert not any(a.intersects(b) for a, b in combinations(labels, 2)), name
        assert page.evaluate("document.documentElement.scrollWidth") == pytest.approx(width)
        expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
