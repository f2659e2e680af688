"""The `map` node in a run that only localizes. It draws nothing, so it loads no kernels.

Publishes the given map on `map` once that has a subscriber, and saves it as the run's map folder.
Serves `save_map`.
"""

from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_ros import convert, topics
from qualia_ros.stack_node import StackNode
from qualia_runners.mapping.latest_map import save_as_latest
from qualia_runners.nodes.save_map_server import SaveMapServer

POLL_S, SAVE_S = 0.5, 10.0


class FixedMapNode(StackNode):
    """Each use opens the map anew, since the pages that were read count as memory until then."""

    sections = ("map", "belief")

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._is_saved = False
        self.every(SAVE_S, self._save)
        SaveMapServer(self)
        self._maps, self._is_published = self.publisher(topics.MAP), False
        self.every(POLL_S, self._publish_if_wanted)

    def finish(self) -> None:
        self._save()

    def _publish_if_wanted(self) -> None:
        """Our own nodes read the file, and publishing takes four copies of the map."""
        if not self._is_published and self._maps.get_subscription_count():
            frame = self.settings.ros.map_frame
            self._maps.publish(convert.occupancy_grid(0, frame, given_map.load(self.run)))
            self._is_published = True

    def _save(self) -> None:
        if not self._is_saved:
            save_as_latest(self.run, given_map.load(self.run))
            self._is_saved = True
