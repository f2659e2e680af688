from qualia_core.state import flags
from qualia_runners.safety.hazard_latch import HazardLatch


class Node:
    """One node's latch, its timer, and the states that it has passed to the guard."""

    def __init__(self, run, several_publishers=False):
        self.states, self._canceled = [], True
        self.latch = HazardLatch(run, self.states.append, self, lambda: several_publishers)

    def reset(self):
        self._canceled = False

    def cancel(self):
        self._canceled = True

    def is_canceled(self):
        return self._canceled


def test_a_restarted_node_follows_the_stored_flag_until_its_own_first_report(run):
    watchdog, drive = Node(run), Node(run)
    for active in (True, False, True):
        watchdog.latch.on_report(active)
        drive.latch.read_flag()
    assert drive.states == [True, False, True]
    drive.latch.on_report(True)
    watchdog.latch.on_report(False)
    drive.latch.read_flag()
    assert drive.states[-1] is True


def test_with_several_publishers_a_hazard_ends_only_in_a_stop(run):
    node = Node(run, several_publishers=True)
    for active in (True, False, False):
        node.latch.on_report(active)
    assert (node.states, node.is_canceled()) == ([True], False)
    node.latch.on_report(True)
    assert node.is_canceled()

    node.latch.on_report(False)
    assert not flags.stop_of(run.home)
    node.latch.on_timer()
    assert "several nodes" in flags.stop_of(run.home).reason
    assert node.states == [True, True, False]
    assert not (run.folder / "hazard").exists()


def test_an_old_report_clears_only_a_hazard_that_an_old_report_raised(run):
    node = Node(run)
    node.latch.on_old_report(True)
    node.latch.on_old_report(False)
    node.latch.on_report(True)
    node.latch.on_old_report(False)
    assert node.states == [True, False, True]
