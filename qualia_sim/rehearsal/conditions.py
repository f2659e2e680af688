"""How one variant differs from the next. The seed alone decides it, so settings can be paired."""

import math

import numpy as np
from pydantic import BaseModel, Field

from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings

NOISE_SCALES = (0.5, 2.0)
MAX_DROPOUTS = 0.02
DELAYS_S = (0.0, 0.05, 0.1)
START_SIGMAS = (0.03, 0.03, 0.05)  # x and y in metres, and yaw in radians
PLANNING_S = (0.02, 0.3)  # from a workstation to a busy board
IDLE_S = (1.0, 2.0)
GOLDEN_RATIO = 1.618034


class Conditions(BaseModel):
    """The seed also draws the wheels' errors, each reading's noise and where people walk."""

    people: bool
    noise_scale: float = Field(description="Multiplies the lidar's noise.")
    dropouts: float = Field(description="The further fraction of beams that get no return.")
    delay_s: float = Field(description="The further time that a command takes to the wheels.")
    start_error: Pose2 = Field(description="From the given start to where the robot stands.")
    planning_s: float = Field(description="How long each plan takes.")
    idle_s: float = Field(description="From being localized until the mission is submitted.")

    @classmethod
    def draw(cls, seed: int, people: bool | None, settings: Settings) -> "Conditions":
        """If `people` is None, every second seed has them, or all if the settings say so.

        The delays step through their ranges, since eight random draws could miss an end.
        """
        random = np.random.default_rng([seed, 2])  # the world's streams are others
        if people is None:
            people = bool(settings.sim.people or settings.sim.people_tracks or seed % 2 == 0)
        return cls(
            people=people,
            noise_scale=_between(NOISE_SCALES, random.random()),
            dropouts=round(random.uniform(0, MAX_DROPOUTS), 3),
            delay_s=DELAYS_S[seed % len(DELAYS_S)],
            start_error=Pose2(*random.normal(0, START_SIGMAS).round(3).tolist()),
            idle_s=round(random.uniform(*IDLE_S), 2),
            planning_s=_between(PLANNING_S, seed % 1000 * GOLDEN_RATIO % 1),
        )

    def applied_to(self, settings: Settings) -> Settings:
        """Only the simulator's sections change, and the stack reads none of those."""
        sim, lidar = settings.sim, settings.sim_lidar
        disturbances = {
            "people": self.people,
            "people_tracks": sim.people_tracks if self.people else None,
            "dropouts": min(sim.dropouts + self.dropouts, 1.0),
            "command_delay_s": sim.command_delay_s + self.delay_s,
        }
        sections = {
            "sim": sim.model_copy(update=disturbances),
            "sim_lidar": lidar.model_copy(update={"noise_m": lidar.noise_m * self.noise_scale}),
        }
        return settings.model_copy(update=sections)


def _between(limits: tuple[float, float], fraction: float) -> float:
    """On a logarithmic scale."""
    low, high = limits
    return round(low * math.pow(high / low, fraction), 2)
