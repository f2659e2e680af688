"""An operator's actions in the history and the replay, by mouse or by touch."""

from support.operator_page import CAMERA
from support.waiting import until


def _press(locator, **where):
    has_touch = locator.page.evaluate("navigator.maxTouchPoints")
    (locator.tap if has_touch else locator.click)(**where)


def press(within, name):
    """With no name, its only button."""
    _press(within.get_by_role("button", name=name, exact=True))


def saved(page, within, name):
    """The file that a button downloads."""
    with page.expect_download(timeout=120_000) as download:
        press(within, name)
    return download.value.path()


def scrub(page, share):
    slider = page.get_by_label("Time in the mission")
    box = slider.bounding_box()
    _press(slider, position={"x": share * box["width"], "y": box["height"] / 2})


def moment(page):
    """What the replay has drawn for its present time, once that has come."""
    drawn = """async () => {
        const { state } = await import("/page/store.js");
        await new Promise(requestAnimationFrame);
        const { ms, picture } = state.replay ?? {};
        return picture?.ms === ms && picture && { ms, ...picture.moment };
    }"""
    return until(lambda: page.evaluate(drawn), "the replay")


def painted_around(page, point, px=25):
    """The names of the palette's colours that the replay's canvas has near a point of the map."""
    return set(
        page.evaluate(
            f"""async ([{{ x, y }}, px]) => {{
                const [left, top] = (await {CAMERA}).toScreen([x, y]);
                const {{ palette }} = await import("/page/palette.js");
                const box = [left - px, top - px, 2 * px, 2 * px].map((n) => n * devicePixelRatio);
                const context = document.getElementById("replay-map").getContext("2d");
                const {{ data }} = context.getImageData(...box);
                const has = (rgb) => data.some((_, at) =>
                    at % 4 === 0 && rgb.every((part, i) => Math.abs(data[at + i] - part) < 9));
                const rgbOf = (hex) => hex.match(/\\w\\w/g).map((pair) => parseInt(pair, 16));
                return Object.keys(palette).filter((name) => has(rgbOf(palette[name])));
            }}""",
            [point, px],
        )
    )
