"""An operator's actions on the page, and queries of the stack behind it."""

import base64
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from support.waiting import until

CAMERA = "import('/page/camera.js')"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answer(page, label, text):
    page.get_by_role("dialog").get_by_label(label).press_sequentially(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def camera(page):
    return page.evaluate(f"{CAMERA}.then((module) => module.camera)")


def move_camera(page, **change):
    """It then keeps still, as after a drag."""
    page.evaluate("new Promise(requestAnimationFrame)")  # which fits or follows, if that is due
    page.evaluate(f"async (change) => (await {CAMERA}).adjust(change)", change | {"mode": "free"})


def click_map(page, point):
    move_camera(page)
    x, y = page.evaluate(f"async (point) => (await {CAMERA}).toScreen(point)", list(point))
    page.locator("#map").click(position={"x": x, "y": y})


def robot(stack):
    spot = until(lambda: stack.get("/scene")["robot"], "the robot")
    return spot["x"], spot["y"]


def drive(stack):
    return stack.get("/pulse")["drive"]


def is_moving(stack):
    now = drive(stack)
    return bool(now["linear_mps"] or now["angular_radps"])


def park(stack):
    for mission in stack.get("/missions"):
        stack.http.post(f"/missions/{mission['id']}/cancel")
    stack.http.post("/arm")
    ended = ("completed", "failed", "cancelled", "interrupted")
    until(lambda: all(m["status"] in ended for m in stack.get("/missions")), "the robot to rest")


def open_floor(stack):
    """The spot with the most clearance, a metre or so from the robot and from every place."""
    view = stack.get("/map")
    free = np.array(Image.open(io.BytesIO(base64.b64decode(view["png"]))))[::-1] == 254
    points = (np.indices(free.shape)[::-1].reshape(2, -1).T + 0.5) * view["resolution_m"]
    points += view["origin"]
    wanted = abs(np.hypot(*(points - robot(stack)).T) - 1.2) < 0.2
    for place in stack.get("/site")["places"].values():
        wanted &= np.hypot(*(points - (place["x"], place["y"])).T) > 0.8
    return points[(ndimage.distance_transform_edt(free).ravel() * wanted).argmax()].tolist()


def painted_floor_m2(page):
    """By the canvas's own pixels."""
    return page.evaluate(
        f"""async () => {{
            const {{ camera }} = await {CAMERA};
            const map = document.getElementById("map");
            const {{ data }} = map.getContext("2d").getImageData(0, 0, map.width, map.height);
            let opaque = 0;
            for (let alpha = 3; alpha < data.length; alpha += 4) opaque += data[alpha] === 255;
            return opaque / camera.scale ** 2;
        }}"""
    )


def open_missions(stack):
    """The open missions that are not stopping."""
    is_open = ("queued", "running", "paused")
    return [m for m in stack.get("/missions") if m["status"] in is_open and not m["stopping"]]


def start_long_patrol(stack):
    """A patrol that outlasts the test."""
    order = {"kind": "patrol", "waypoints": [open_floor(stack), list(robot(stack))], "laps": 999}
    return stack.http.post("/missions", json=order).json()["id"]


def has_moving_painted(page):
    """Whether the canvas has the legend's colour within the disc of a walker."""
    return page.evaluate(
        f"""async () => {{
            const {{ camera, toScreen }} = await {CAMERA};
            const {{ state }} = await import("/page/store.js");
            await new Promise(requestAnimationFrame);
            const key = getComputedStyle(document.querySelector("#legend .moving"), "::before");
            const colour = key.backgroundColor.match(/\\d+/g);
            const context = document.getElementById("map").getContext("2d");
            return (state.scene?.moving ?? []).some(({{ position, radius_m }}) => {{
                const px = Math.ceil(radius_m * camera.scale) + 5;
                const [x, y] = toScreen(position);
                const {{ data }} = context.getImageData(x - px, y - px, 2 * px, 2 * px);
                const isKey = (at) => colour.every((part, i) => Math.abs(data[at + i] - part) < 9);
                return data.some((_, at) => at % 4 === 0 && isKey(at));
            }});
        }}"""
    )


def has_trail_painted(page, point):
    """Whether the canvas has the trail's blue within three pixels of a point of the map.

    The frame is drawn without the scan and the plan, which would tint or hide the trail.
    """
    return page.evaluate(
        f"""async (point) => {{
            const {{ toScreen }} = await {CAMERA};
            const {{ replace, state }} = await import("/page/store.js");
            replace("scene", state.scene && {{ ...state.scene, scan: [], plan: [] }});
            await new Promise(requestAnimationFrame);
            const [x, y] = toScreen(point);
            const context = document.getElementById("map").getContext("2d");
            const {{ data }} = context.getImageData(x - 3, y - 3, 7, 7);
            const isBlue = (red, green, blue) => red < green && green < blue && blue - red > 65;
            return data.some((_, at) => at % 4 === 0 && isBlue(...data.slice(at, at + 3)));
        }}""",
        list(point),
    )


def read_in_full(locator, text):
    """It has this text, on the screen, with nothing cut off."""
    expect(locator).to_have_text(text)
    expect(locator).to_be_in_viewport(ratio=0.99)
    assert locator.evaluate("(element) => element.scrollWidth <= element.clientWidth")
