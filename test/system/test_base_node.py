import json
import subprocess
import sys

from qualia_braid.belief.arena import ARENA_SIZE
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_core.settings import Settings
from qualia_core.storage.shared_memory import PREFIX, owned_region
from support import PROGRAMS


def test_a_hazard_waits_behind_no_backlog_of_odometry_on_humbles_executor(ros, run):
    names = {"namespace": "bot", "hazard_topic": "bumped", "battery_topic": "/power"}
    run = run.model_copy(update={"settings": Settings.model_validate({"ros": names})})
    run.save()
    with private_domain(str(run.folder)) as domain:
        done = subprocess.run(
            [sys.executable, PROGRAMS / "busy_node.py", run.folder],
            env=isolated(ros, domain) | {"_QUALIA_EXECUTOR": "humble"},
            stdout=subprocess.PIPE,
            timeout=60,
            check=True,
        )
    seen = json.loads(done.stdout)
    assert seen["served"].index("hazard") <= 1
    assert seen["side_heard"]
    assert seen["threads"] == 1
    assert seen["names"] == ["/bot/bumped", "/power"]


def test_drive_obeys_a_hazard_and_the_stop_service_while_its_main_thread_is_stuck(ros, run):
    run = run.model_copy(update={"shm_name": f"{PREFIX}{run.id}"})
    run.save()
    with private_domain(str(run.folder)) as domain, owned_region(run.shm_name, ARENA_SIZE):
        subprocess.run(
            [sys.executable, PROGRAMS / "stuck_drive.py", run.folder],
            env=isolated(ros, domain) | {"_QUALIA_EXECUTOR": "humble"},
            timeout=60,
            check=True,
        )
