"""Records runs with one hidden fault each, and clean ones, and scores the audit on them."""

import argparse
import json
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.audit.runs import CLEAN, DEVELOPMENT_SEEDS, cases, record
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.cause import scores
from qualia_arena_recorder.audit.endings import scope_of
from qualia_arena_recorder.audit.signals import SignalReader
from qualia_arena_recorder.audit.subject import mission_subject
from qualia_arena_recorder.audit.symptoms import SYMPTOMS
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_arena_recorder.mission_spans import find_mission
from qualia_arena_recorder.sealed import RunEvidence
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.state.home import Home

WITHIN_NS = 2 * NS_PER_S
HOLDS_S = {"first threshold": STEP_S, "the same, held for 1 s": 1.0}


def first_threshold(signals, mission_id, hold_s):
    """The plain rule: the first of the same signals to pass its midpoint, and to stay there."""
    scope, steps = scope_of(signals, mission_id), round(hold_s / STEP_S)
    held = np.lib.stride_tricks.sliding_window_view(scores(signals, scope), steps, 0).min(axis=2)
    if not len(over := np.flatnonzero((held > 0).any(axis=1))):
        return None
    stage = SYMPTOMS[held[over[0]].argmax()].stage.value
    return {"stage": stage, "start_ns": int(signals.times_ns[scope.span.start + over[0]])}


def answers(home, mission_id):
    """Each method's cause. They are given the home and the mission, and nothing else."""
    span, reader = find_mission(home, mission_id), SignalReader()
    for each in RunEvidence(home, span.run_id).records(span.from_ns, span.to_ns, reader.TOPICS):
        reader.add(each)
    signals = reader.finish()
    cause = audit(home, mission_subject(home, mission_id)).report.cause
    plain = {name: first_threshold(signals, mission_id, s) for name, s in HOLDS_S.items()}
    return {"audit": cause and cause.model_dump(mode="json")} | plain


def run(folder, seed, stage, fault):
    truth = record(folder / str(seed), seed, stage, fault)
    return truth | {
        "seed": seed,
        "said": answers(Home(folder / str(seed) / "home"), truth["mission"]),
    }


def has_stage(result, method):
    return (result["said"][method] or {"stage": CLEAN})["stage"] == result["stage"]


def is_right(result, method):
    said = result["said"][method]
    is_timely = not said or abs(said["start_ns"] - (result["start_ns"] or 0)) <= WITHIN_NS
    return has_stage(result, method) and is_timely


def report(results):
    faulty = [each for each in results if each["stage"] != CLEAN]
    methods, totals = list(results[0]["said"]), Counter(each["stage"] for each in results)
    print(f"| Right, and within 2 s | Runs | {' | '.join(methods)} |")
    rows = {stage: [each for each in results if each["stage"] == stage] for stage in totals}
    for name, some in (rows | {"all faults": faulty}).items():
        right = (sum(is_right(each, method) for each in some) for method in methods)
        print(f"| {name} | {len(some)} | {' | '.join(map(str, right))} |")
    right = (sum(has_stage(each, method) for each in faulty) for method in methods)
    print(f"| the stage, at any time | {len(faulty)} | {' | '.join(map(str, right))} |")
    for is_sure in (True, False):
        some = [
            r for r in results if r["said"]["audit"] and r["said"]["audit"]["is_sure"] == is_sure
        ]
        right = sum(has_stage(each, "audit") for each in some)
        print(f"{'sure' if is_sure else 'unsure'}: the stage was right in {right} of {len(some)}")
    print("endings:", dict(Counter(each["status"] for each in faulty)))
    print("clean runs that failed, and were drawn again:", sum(r["redrawn"] for r in rows[CLEAN]))
    for each in results:
        if not is_right(each, "audit"):
            said = each["said"]["audit"]
            late_s = said and each["start_ns"] and (said["start_ns"] - each["start_ns"]) / NS_PER_S
            what = f"{said['symptom']} at {late_s or 0:+.1f} s" if said else "nothing"
            print(
                f"missed {each['seed']}: {each['fault']}, {each['robot']}, {each['plan']}: {what}"
            )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("--out", type=Path, help="keeps the runs, to score them again")
    parser.add_argument("--per-stage", type=int, default=20)
    parser.add_argument("--clean", type=int, default=40)
    seeds = f"those under {DEVELOPMENT_SEEDS} are for development"
    parser.add_argument("--first-seed", type=int, default=DEVELOPMENT_SEEDS, help=seeds)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    chosen = enumerate(cases(arguments.per_stage, arguments.clean), arguments.first_seed)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(arguments.jobs) as pool:
        folder = arguments.out or Path(scratch)
        jobs = [pool.submit(run, folder, seed, *case) for seed, case in chosen]
        results = [job.result() for job in jobs]
        (folder / "results.json").write_text(json.dumps(results))
    report(results)


if __name__ == "__main__":
    main()
