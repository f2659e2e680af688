"""What the page says of the robot, its nodes and its models, on an agent with no ROS behind it."""

import re
import sys
import time
from contextlib import closing

import numpy as np
from playwright.sync_api import expect

from qualia_braid.belief.arena import Belief, Layer, LedgerRow
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Velocity
from qualia_jepa_runtime.registry.paths import TRAINING
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.scheduler import REST_NS, TrainingScheduler
from support.browser import PHONE
from support.learning import promote
from support.operator_page import answer, has_trail_painted, press, read_in_full
from support.page_rig import patrol
from support.waiting import until


def test_a_saved_map_has_a_growing_trail_with_no_line_where_the_robot_was_carried(stack, visit):
    page, first = visit(), [[1, 2], [5, 2], [5, 4]]
    stack.agent.scene_cache.on_trail(lambda: np.array(first, float))
    until(lambda: has_trail_painted(page, (3, 2)), "the trail")
    stack.agent.scene_cache.on_trail(lambda: np.array([*first, [np.nan] * 2, [9, 4], [9, 7]]))
    until(lambda: has_trail_painted(page, (9, 6)), "later driving, on the same map")
    assert not has_trail_painted(page, (7, 4))


def test_a_lost_robot_says_so_and_what_to_do_until_it_is_found(stack, visit):
    stack.agent.status.lost = True
    page = visit(PHONE)
    expect(page.locator("#status strong")).to_have_text("Lost")
    read_in_full(page.locator("#alerts li"), re.compile("lost. Drive it by hand.*initial-pose"))
    expect(page.locator("#hint")).to_contain_text("Lost")
    stack.agent.status.lost = False
    expect(page.locator("#status strong")).to_have_text("Idle")
    expect(page.locator("#hint")).to_have_text("Tap the map to send the robot")
    expect(page.locator("#alerts")).to_be_hidden()


def test_a_phones_header_tells_of_a_skip_a_held_mission_and_a_dead_node(stack, visit):
    page, status = visit(PHONE), stack.agent.status
    alerts = page.locator("#alerts li")
    press(page, "Console")
    status.mission = patrol("completed", skipped=1)
    read_in_full(alerts, "“Patrol hall → lab” skipped 1 waypoint")
    expect(page.locator("header")).not_to_contain_text(re.compile("completed", re.IGNORECASE))
    expect(page.locator("#current .tag.warn")).to_have_text("1 skipped")

    status.mission = patrol("running")  # as it stays, if the broker is not there to pause it
    expect(page.locator("#status .good")).to_have_text("Running")
    stack.nodes["map"].close()
    read_in_full(alerts, "Node map is down")
    expect(page.locator("#status .bad")).to_have_text("Running")

    press(page, "STOP")
    read_in_full(alerts.last, "STOP holds “Patrol hall → lab”. Arm the robot, then resume it")
    expect(page.locator("#current .tag.warn")).to_have_text("held")


def test_a_dead_node_has_no_figures_and_its_restart_is_counted(stack, visit):
    now_ns, arena = time.monotonic_ns(), stack.agent.arena
    arena.commit(Layer.SCAN, Belief(now_ns, *np.ones((4, 1)), free_energy=1.25))
    arena.append_row(LedgerRow(now_ns - 42 * NS_PER_MS, now_ns, Velocity()))
    page = visit()
    figures = page.locator("#belief .trend", has_text=re.compile("Lag|Scan"))
    expect(figures).to_have_text(["Lag42 ms", "Scan1.25"])
    stack.nodes["belief"].close()
    stack.nodes["drive"].close()
    expect(figures).to_have_text(["Lag–", "Scan–"])
    expect(page.locator("#velocity dd")).to_have_text(["–", "–"])
    with stack.agent.running("belief", "drive"):
        expect(page.locator("#nodes td.warn")).to_contain_text(["restarted once, last at"] * 2)
        expect(page.locator("#alerts")).to_have_text("Restarted: belief (1 time), drive (1 time)")


WORKER = """
import sys
from pathlib import Path
from qualia_core.storage.locks import hold_lock
with hold_lock(Path(sys.argv[1]), "pipeline"):
    Path(sys.argv[2]).write_text(sys.argv[3])
    input()
"""


def test_training_that_a_mission_or_a_restart_cuts_short_is_not_shown_as_running(stack, visit):
    def expect_learning(activity, last_word):
        expect(page.locator("#learning")).to_contain_text(activity)
        expect(page.locator("#last-word")).to_have_text(last_word)

    def reload_once(is_improving):
        until(lambda: registry.is_improving() == is_improving, "the worker")
        until(lambda: registry.overview().last_word != "training stopped for a mission", "its word")
        page.reload()

    with closing(Registry(stack.home)) as registry:
        files = registry.folder.lock_file, registry.folder.last_word_file
        worker = [sys.executable, "-c", WORKER, *map(str, files), TRAINING]
        scheduler = TrainingScheduler(worker, 600, print, 0, registry.note_cut_short)
        stack.run.improve_request.write_text("now")
        scheduler.on_request("now")
        try:
            scheduler.poll(REST_NS)
            page = visit()
            expect_learning("Training…", "Training a model")

            scheduler.on_mission("patrol", True)
            scheduler.poll(REST_NS)
            expect_learning("Training is requested", "Training stopped for a mission")
            expect(page.locator("#improve")).to_be_disabled()

            scheduler.on_mission("patrol", False)
            scheduler.poll(3 * REST_NS)
            reload_once(is_improving=True)
            expect_learning("Training…", "Training a model")
        finally:
            scheduler.stop()  # as at the end of a run, whose request goes with it
        stack.run.improve_request.unlink()
        reload_once(is_improving=False)
        expect_learning("0 s of new driving", "Training was interrupted")
        expect(page.locator("#improve")).to_be_enabled()


def test_a_rollback_shows_from_to_when_and_who_and_keeps_the_approval(stack, visit):
    promote(stack.home, b"a model")  # in 1970
    with closing(Registry(stack.home)) as registry:
        registry.approve(1, "Ada", 40 * 86_400 * NS_PER_S)
    page = visit()
    press(page, "Workbench")
    press(page, "Roll back")
    page.get_by_label("Your name").fill("Bo")
    answer(page, "Reason", "it drifts")
    expect(page.locator("#generations small")).to_have_text(
        [
            re.compile(r"^(Jan 1|Dec 31) [\d:]+ · promoted$"),
            re.compile(r"^Feb \d+ [\d:]+ · approved by Ada$"),
            re.compile(r" · rolled back from 1 to 0 \(no model\) by Bo: it drifts$"),
        ]
    )
    with closing(Registry(stack.home)) as registry:
        (generation,) = registry.generations()
    time_of = "async (ns) => (await import('./page/format.js')).timestamp(ns)"
    rolled_back = page.evaluate(time_of, float(generation.rolled_back_ns))
    expect(page.locator("#generations small").last).to_contain_text(rolled_back)
