"""A report, as shown in a terminal and as an HTML file."""

import pytest

from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.page import as_html
from qualia_arena_recorder.audit.subject import subject_named
from qualia_arena_recorder.audit.text import as_text
from support.audit_reports import qualia
from support.browser import PHONE

HOSTILE = "<img src=x onerror=alert(1)></title></svg>\"'&amp;\x1b[2J\u202e"


@pytest.fixture
def hostile(failure):
    """An audit with a hostile name in each text that a user can reach."""
    report, scene = audit(failure.home, subject_named(failure.home, failure.id))

    def named(claims, *fields):
        return tuple(each.model_copy(update=dict.fromkeys(fields, HOSTILE)) for each in claims)

    changes = {
        "mission_id": HOSTILE,
        "summary": HOSTILE,
        "notes": (HOSTILE,),
        "cause": named([report.cause], "text")[0],
        "story": named(report.story, "text"),
        "findings": named(report.findings, "text"),
        "missions": named(report.missions, "id", "title", "reason"),
    }
    return report.model_copy(update=changes), scene


def test_good_missions_do_not_bury_a_failure(failure):
    report, scene = audit(failure.home, subject_named(failure.home, None))
    good = {"status": "completed", "went_wrong": False, "cause": None}
    later = [report.missions[0].model_copy(update=good | {"id": f"good-{n}"}) for n in range(5)]
    report = report.model_copy(update={"missions": (*report.missions, *later)})
    text, html = as_text(report), as_html(report, scene)
    assert [each.id in text for each in report.missions] == [True, False, False, True, True, True]
    assert all("2 earlier missions that did not go wrong" in each for each in (text, html))
    assert all(each.id in html for each in report.missions)


def test_names_stay_text_in_a_terminal(hostile):
    text = as_text(hostile[0])
    assert "\\x1b[2J\\u202e" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.slow
def test_names_stay_text_in_the_html_report_which_fits_a_phone(hostile, browser, tmp_path):
    (path := tmp_path / "report.html").write_text(as_html(*hostile))
    with browser.new_context(**PHONE, bypass_csp=True) as window:
        page, events = window.new_page(), []
        page.on("dialog", events.append)
        page.on("request", lambda request: events.append(request.url))
        page.goto(path.as_uri())
        assert [each for each in events if not str(each).startswith("data:")] == [path.as_uri()]
        assert page.locator("img, script, [onerror]").count() == 0
        shown = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
        assert page.locator("#verdict h2").inner_text() == shown
        assert shown in page.title()
        assert page.locator("[data-row=base] .first").get_attribute("title") == shown
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        frame, mark = (
            page.locator(f"#map {each}").bounding_box() for each in ("svg", "svg .cause")
        )
        assert 0 < mark["x"] - frame["x"] < frame["width"]
        assert 0 < mark["y"] - frame["y"] < frame["height"]
        assert page.locator("#map image").count() == 1


def test_the_html_is_written_through_a_link(failure, tmp_path):
    (link := tmp_path / "latest.html").symlink_to(target := tmp_path / "report.html")
    qualia(failure.home, "--html", link)
    assert link.is_symlink()
    assert target.read_text().startswith("<!doctype html>")
