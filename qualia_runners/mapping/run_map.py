"""The mapper that builds a run's occupancy grid."""

from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.mapping.prior_map import PriorMapMapper


def mapper_of(run: Run) -> OccupancyMapper:
    if run.map_path:
        return PriorMapMapper(given_map.load(run))
    return OccupancyMapper(run.settings.map.resolution_m)
