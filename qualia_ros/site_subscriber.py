"""Follows the broker's `site` topic."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from qualia_core.state.site import Site
from qualia_core.storage.files import explain, write_model
from qualia_ros import topics
from qualia_ros.base_node import StackNode


class SiteSubscriber:
    """It starts from the run's stored site, so that zones hold while the broker is out of reach.

    On a computer with no broker, the node that `stores` it writes that file. `in_background` runs
    each job on the caller's thread of choice: many zones take long to read.
    """

    def __init__(
        self,
        node: StackNode,
        on_site: Callable[[Site], None],
        *,
        stores: bool = False,
        in_background: Callable[[Callable[[], None]], object] = lambda job: job(),
    ) -> None:
        self._node, self._on_site, self._stores = node, on_site, stores
        self.is_known = node.run.has("mission_broker") or node.run.site_path.exists()
        on_site(Site.load(node.run.site_path).unanchored())
        node.subscribe(topics.SITE, lambda message: in_background(lambda: self._read(message)))

    def _read(self, message: Any) -> None:
        run = self._node.run
        try:
            site = Site.model_validate_json(message.data)
        except ValidationError as error:
            self._node.warn(f"ignored a message on {topics.SITE.name}: {explain(error)}")
            return
        self._on_site(site)
        self.is_known = True
        if self._stores and not run.has("mission_broker"):
            with suppress(OSError):
                run.map_folder.mkdir(parents=True, exist_ok=True)
                write_model(run.site_path, site, durable=False)
