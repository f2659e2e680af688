"""`pose` and `map` publish at the pace of `belief`."""

import re

import pytest

from support.scenarios import frozen
from support.waiting import until

STALE = r"qualia-{0}: belief pace: stale, publishing {0} at (\d+) ms"


@pytest.mark.stack(
    sim=True, without="recorder,registry,jepa_runtime", settings={"belief": {"pace_ms": 500}}
)
class TestBeliefPace:
    def test_without_belief_pose_and_map_wait_and_then_publish_as_stale(self, stack):
        def poses_after(time_s):
            return [line["at_s"] for line in listener.since(time_s) if line["topic"] == "pose"]

        listener = stack.external_node("listener.py", "pose", "keyframes")
        stack.until_ok()
        until(lambda: len(poses_after(0)) > 10, "poses while belief is fresh")
        start = len(stack.output())

        with frozen(stack, "belief") as frozen_s:
            held = until(lambda: (h := stack.health("pose"))["reason"] and h, "pose to wait")
            assert (held["status"], "belief pace" in held["reason"]) == ("degraded", True)
            for node in ("pose", "map"):
                log = until(lambda n=node: re.search(STALE.format(n), stack.output()[start:]), node)
                assert int(log[1]) >= 8 * 500
            until(lambda: poses_after(frozen_s + 4), "stale poses")
            assert not [at_s for at_s in poses_after(frozen_s + 1.5) if at_s < frozen_s + 3.5]
        stack.until_ok()

    def test_the_stack_shuts_down_cleanly(self, stack, all_nodes_ok):
        stack.shut_down()
