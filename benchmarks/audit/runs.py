"""The runs. Those for development share no building or seed with those that are scored."""

import json
import shutil
from itertools import product

from benchmarks import DATA
from benchmarks.audit.faults import FAULTS
from benchmarks.audit.trial import Trial
from qualia_core.mapfiles import load_map
from qualia_sim.buildings import generate

DEVELOPMENT = None, "aws_small_house", "aws_bookstore", "nav2_depot", "mrpb_office02", "mrpb_room02"
UNSEEN = None, "nav2_warehouse", None, "nav2_tb3_sandbox"
"""Floor plans. None is an office, generated from the seed."""
ROBOTS = None, None, "turtlebot3_burger", "pinkie", "turtlebot3_waffle", "turtlebot4", "jackal"
DEVELOPMENT_SEEDS = 4000
CLEAN = "clean"


def cases(per_stage, clean):
    """Each is a stage and a fault. A stage's faults take turns."""
    for (stage, faults), number in product(FAULTS.items(), range(per_stage)):
        yield stage, faults[number % len(faults)]
    yield from [(CLEAN, None)] * clean


def record(folder, seed, stage, fault):
    """What really happened, kept apart from the home. A run that is already there is kept.

    If a fault found no chance to act, as a door with no doorway on the way, it is drawn again.
    So is a run with no fault that fails all the same, since it is not clean.
    """
    truth = folder / "truth.json"
    plans = DEVELOPMENT if seed < DEVELOPMENT_SEEDS else UNSEEN
    attempts = iter(range(100))
    while not truth.exists():
        attempt = next(attempts)
        shutil.rmtree(folder, ignore_errors=True)
        drawn = 100 * seed + attempt
        name, robot = plans[(seed + attempt) % len(plans)], ROBOTS[seed % len(ROBOTS)]
        plan = load_map(next((DATA / "maps" / name).glob("*.yaml"))) if name else generate(drawn)
        trial = Trial(folder, plan, drawn, robot)
        mission = trial.run(fault)
        if trial.fault_ns if fault else mission.status == "completed":
            what = {"stage": stage, "fault": fault and fault.__name__, "start_ns": trial.fault_ns}
            where = {"plan": name or "generated", "robot": robot or "default", "day": trial.day}
            ending = {"mission": mission.id, "status": mission.status, "code": mission.code}
            ending["redrawn"] = attempt
            truth.write_text(json.dumps(what | where | ending))
    return json.loads(truth.read_text())
