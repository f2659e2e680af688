"""Gazebo from conda-forge, in the user's cache, and how to run a script under its Python."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

from benchmarks.gazebo.world import MODELS

VERSION = "10.1.0"
PACKAGES = (
    *(f"gz-sim={VERSION}", "gz-sim-python", "gz-transport-python", "gz-msgs-python"),
    *("trimesh", "pycollada", "python=3.11"),
)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qualia"
PREFIX = CACHE / f"gazebo-{VERSION}"
EGL_VENDORS = Path("/usr/share/glvnd/egl_vendor.d")


def install():
    if not (MODELS / "turtlebot3_house/model.sdf").exists():
        sys.exit(
            f"{MODELS} lacks the TurtleBot models: see docs/reference/gazebo.md, and QUALIA_DATA"
        )
    if not any(EGL_VENDORS.glob("*mesa*")):
        sys.exit("Gazebo's lidar needs Mesa (Debian: apt install libegl-mesa0 libgl1-mesa-dri)")
    if (PREFIX / "installed").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("installing Gazebo needs micromamba on the path")
    print(f"installing Gazebo {VERSION} in {PREFIX}, once; it takes 3.3 GB", flush=True)
    shutil.rmtree(PREFIX, ignore_errors=True)  # what an interrupted install left
    channel = ("-c", "conda-forge", "--override-channels")
    if subprocess.call(["micromamba", "create", "-qy", "-p", PREFIX, *channel, *PACKAGES]):
        sys.exit("micromamba could not install Gazebo")
    (PREFIX / "installed").touch()


def start_script(name, *arguments, **options):
    """Run a file of this folder in Gazebo's environment: headless, and on loopback only."""
    environment = {
        "HOME": str(PREFIX),  # Gazebo writes its logs there
        "GZ_IP": "127.0.0.1",
        "GZ_PARTITION": uuid.uuid4().hex,
        "GZ_SIM_RESOURCE_PATH": str(MODELS.resolve()),
        "OGRE2_RESOURCE_PATH": str(PREFIX / "lib/OGRE-Next"),
        "LIBGL_ALWAYS_SOFTWARE": "1",
        "LP_NUM_THREADS": "0",
        "__EGL_VENDOR_LIBRARY_DIRS": str(EGL_VENDORS),
    }
    command = [PREFIX / "bin/python", "-I", Path(__file__).with_name(name), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, **options)
