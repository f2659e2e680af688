"""Real sealed evidence of a patrol, with a fault or without, in about 2 s and with no ROS."""

from benchmarks.audit.faults import FAULTS
from benchmarks.audit.trial import Trial
from qualia_sim.buildings import generate

BY_NAME = {fault.__name__: fault for faults in FAULTS.values() for fault in faults}


def recorded_run(folder, fault=None, seed=0, limit_s=40.0, plan=None, day=(), **options):
    """Returns the `Trial`, for its `home`, `mission_id`, `stack.run` and `fault_ns`."""
    trial = Trial(folder, plan or generate(seed), seed, day=dict(day), **options)
    trial.run(BY_NAME[fault] if fault else None, limit_s)
    return trial
