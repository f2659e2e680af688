"""What must hold after any history of orders, restarts and power cuts."""

import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from qualia_core.errors import RefusedError
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_runners.missions.queue import Conditions
from support.queue_rig import PowerCutError, Rig

picks = st.integers(0, 50)
commands = st.one_of(
    st.tuples(st.just("submit"), st.sampled_from([None, "a", "b", "c"]), st.booleans()),
    st.tuples(st.just("control"), picks, st.sampled_from(["pause", "resume", "cancel"])),
    st.tuples(st.just("report"), picks, st.sampled_from(["", "completed", "failed"])),
    st.tuples(
        st.just("tick"), st.sampled_from([0, 2, 100]), st.builds(Conditions, *[st.booleans()] * 3)
    ),
    st.tuples(st.just("frontier"), st.booleans()),
    st.tuples(st.just("cut"), st.integers(0, 3)),
    st.sampled_from([("restart",), ("new run",), ("battery",)]),
)


def obey(rig, command, known):
    def pick(number):
        return known[number % len(known)] if known else "none"

    match command:
        case "submit", key, goal:
            rig.submit(MissionRequest(kind="goto", x=1, y=1, timeout_s=5), key, interactive=goal)
        case "control", number, action:
            rig.queue.control(pick(number), action)
        case "report", number, outcome:
            rig.queue.on_report(pick(number), MissionProgress(outcome=outcome))
        case "tick", elapsed_s, conditions:
            rig.queue.tick(elapsed_s, conditions)
        case "frontier", paused:
            rig.queue.open_frontier(paused=paused)
        case "cut", reports:
            rig.reports_to_cut = reports
        case ("battery",):
            rig.queue.send_home()
        case (how,):
            rig.start(rig.store.run_id + "+" * (how == "new run"))


@settings(max_examples=100)
@given(st.lists(commands, min_size=10, max_size=40))
def test_the_braid_agrees_with_the_broker_whatever_is_resent_or_restarted(history):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # where an fsync costs nothing
        rig, ended = Rig(Path(folder)), {}
        for command in history:
            try:
                obey(rig, command, [entry.id for entry in rig.store.recent(100)])
            except RefusedError:
                pass
            except PowerCutError:
                rig.start(rig.store.run_id)
            assert rig.open_in_the_braid() == {entry.id for entry in rig.store.open_ones()}
            assert rig.statuses().count("running") <= 1
            for entry in rig.store.recent(100):
                assert bool(entry.code) != (entry.is_open or entry.status == "completed")
                if (entry.run_id, entry.id) in ended or not entry.is_open:
                    assert ended.setdefault((entry.run_id, entry.id), entry) == entry
        rig.store.close()


@settings(max_examples=100)
@given(st.lists(commands, max_size=15), st.lists(commands, min_size=5, max_size=25))
def test_after_a_stop_nothing_runs_but_by_a_resume_or_a_new_order(before, after):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        rig = Rig(Path(folder))

        def attempt(command):
            with suppress(RefusedError):
                obey(rig, command, [entry.id for entry in rig.store.recent(100)])

        for command in (c for c in before if c[0] != "cut"):
            attempt(command)
        rig.queue.tick(0, Conditions(last_halt_ns=7))
        for command in after:
            is_idle = all(entry.stopping for entry in rig.queue.missions)
            starts_work = command[0] in ("submit", "frontier") or "resume" in command
            if not (starts_work or command[0] == "cut" or (is_idle and command == ("battery",))):
                attempt(command)
            assert not any(entry.is_driving for entry in rig.queue.missions)
        rig.store.close()
