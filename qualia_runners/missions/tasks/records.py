"""A mission together with its waypoints' results, as the API and the commands give it."""

from pydantic import Field

from qualia_core.missions import Mission
from qualia_core.waypoint_results import WaypointResult
from qualia_runners.missions.store import MissionStore

PAGE = 200  # a lap of the longest patrol
MAX_PAGE = 1000


class MissionRecord(Mission):
    results: list[WaypointResult] = Field(description="The newest, oldest first.")
    failed_tasks: int = Field(description="Over the whole mission.")


def record_of(store: MissionStore, mission_id: str, results: int = PAGE) -> MissionRecord:
    entry = store.find(mission_id)
    return MissionRecord(
        **{name: getattr(entry, name) for name in Mission.model_fields},
        results=store.results.page(mission_id, results),
        failed_tasks=store.results.failures(mission_id),
    )
