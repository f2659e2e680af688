"""`sim` for a stack on wall time: `real_time_sim.py RUN_FOLDER`.

Like a real robot's, its clock loses no time when its process is delayed. The guard would treat lost
time as a permanent sensor delay.
"""

import sys
import time

from qualia_bringup.node_main import main
from qualia_sim.node import SimNode


def delay_next(sim, duration_s):
    sim._due_s = (sim._due_s or time.monotonic()) + duration_s


if __name__ == "__main__":
    SimNode.delay_next = delay_next
    main("sim", sys.argv[1])
