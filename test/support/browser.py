"""Fixtures that open the page of a module's `stack` in Chromium."""

import re
import shutil
from contextlib import ExitStack

import pytest

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
LAPTOP = {"viewport": {"width": 1280, "height": 720}}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]  # emulating one costs CPU


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # `colcon test` runs without it

    expect.set_options(timeout=60_000)
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE + NO_GPU)


@pytest.fixture(scope="module")
def window(browser):
    """One for each device, with a blank tab that keeps it open: a window costs more than a test."""
    contexts = {}

    def window(device):
        if (key := str(device)) not in contexts:
            contexts[key] = browser.new_context(**device)
            contexts[key].new_page()
        return contexts[key]

    return window


@pytest.fixture
def visit(window, stack):
    """Opens the page. The test fails on any error in its console that `expected` does not match."""
    from playwright.sync_api import expect

    errors = []

    def visit(device=LAPTOP, *, admin=True, expected="$^"):
        def note(message):
            text = f"{message.text} {message.location['url']}"
            if message.type == "error" and not re.search(expected, text):
                errors.append(text)

        page = pages.enter_context(window(device).new_page())
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.add_init_script("sessionStorage.begun ??= localStorage.clear() ?? 1")
        page.goto(f"{stack.http.base_url}/" + f"#token={stack.home.token('admin')}" * admin)
        expect(page.locator("#mapped")).to_contain_text("m²")
        return page

    with ExitStack() as pages:
        yield visit
    assert errors == []
