"""How the page answers a link, a tap and a press, on an agent with no ROS behind it."""

import re

from playwright.sync_api import expect

from support.browser import PHONE
from support.operator_page import press

NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
STORED_TOKEN = "localStorage.getItem('qualia-token')"


def test_a_read_link_leaves_the_admin_signed_in_and_an_onlooker_is_told_view_only(stack, visit):
    def open_link(scope):
        page.goto(f"{stack.http.base_url}/?afresh#token={stack.home.token(scope)}")
        expect(page.locator("#mapped")).to_contain_text("m²")

    page = visit()
    open_link("read")
    assert page.evaluate(STORED_TOKEN) == stack.home.token("admin")
    assert "token" not in page.url
    expect(page.locator("#access")).to_be_hidden()
    expect(page.locator("#explore")).to_have_css("opacity", "1")

    stack.home.rotate_token("admin")  # so the stored one allows no more than the link
    open_link("read")
    assert page.evaluate(STORED_TOKEN) == stack.home.token("read")
    expect(page.locator("header").get_by_text("View only")).to_be_visible()
    expect(page.locator("#hint")).to_have_text("Unlock to send the robot")
    live_looking = """buttons => buttons
        .filter((button) => !button.closest(".admin") && !button.disabled)
        .map((button) => button.textContent)"""
    assert page.locator("#console button").evaluate_all(live_looking) == []
    for control, opacity in (("#explore", "0.4"), ("#tools", "0.4"), ("#stop", "1")):
        expect(page.locator(control)).to_have_css("opacity", opacity)

    page.evaluate("(token) => location.hash = `token=${token}`", stack.home.token("admin"))
    expect(page.locator("#access")).to_be_hidden()


def test_a_tap_with_place_leaves_the_dialog_open_and_in_focus_whatever_is_under_it(stack, visit):
    page = visit(PHONE)
    dialog = page.get_by_role("dialog")
    page.get_by_role("radio", name="Place").check()
    page.touchscreen.tap(195, 560)
    expect(dialog.get_by_label("Name")).to_be_focused()
    cancel = dialog.get_by_role("button", name="Cancel").bounding_box()
    page.keyboard.press("Escape")
    expect(page.locator(".cover")).to_have_count(0)

    page.touchscreen.tap(cancel["x"] + cancel["width"] / 2, cancel["y"] + cancel["height"] / 2)
    page.wait_for_timeout(100)
    assert dialog.is_visible()
    expect(dialog.get_by_label("Name")).to_be_focused()


def test_stop_answers_in_the_next_frame_on_a_dead_link(stack, visit):
    page, unanswered = visit(expected="net::ERR_"), []
    expect(page.locator("#status")).to_contain_text("Idle")
    page.route("**/stop", lambda route: unanswered.append(route))
    shown = page.evaluate(
        f"""async () => {{
            document.getElementById("stop").click();
            await {NEXT_FRAME};
            return ["status", "stop"].map((id) => document.getElementById(id).outerHTML);
        }}"""
    )
    assert re.search("Stopping….*Not confirmed yet", shown[0])
    assert "pending" in shown[1]
    expect(page.locator("#banner")).to_contain_text("STOP is not confirmed")
    page.unroute("**/stop")
    expect(page.locator("#status strong")).to_have_text("Stopped")
    expect(page.locator("#stop.pending, #banner:visible")).to_have_count(0)


def test_saving_a_map_shows_progress_even_with_its_dialog_closed(stack, visit):
    page = visit()
    press(page, "Save")
    page.get_by_role("dialog").get_by_label("Name").fill("lab")
    page.keyboard.press("Enter")
    assert page.get_by_role("dialog").get_by_role("progressbar").is_visible()
    expect(page.locator("#question-submit")).to_have_text("Saving…")
    press(page, "Close")
    expect(page.locator("#save-map")).to_have_text("Saving…")
    stack.saved.set()
    expect(page.locator("#notice")).to_have_text("Saved the map as “lab”")
    expect(page.locator("#save-map")).to_have_text("Save")
