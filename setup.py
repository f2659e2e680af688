"""The pure-Python wheel. colcon ignores this file, and builds from CMakeLists.txt."""

from pathlib import Path

from setuptools import find_packages, setup

# Data that ROS wants at the top of the tree travels inside the wheel under qualia_ros/share/.
SHARED = {f"qualia_ros.share.{folder}": folder for folder in ("msg", "srv", "config")}


def requirements(file: str) -> list[str]:
    lines = Path(__file__).with_name(file).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


setup(
    name="qualia-stack",
    version="0.1.0",
    description="A ROS 2 agent stack for small lidar robots",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=["qualia_*"]), *SHARED],
    package_dir=SHARED,
    package_data={
        "": ["*.msg", "*.srv", "*.xml", "*.yaml"],
        "qualia_ros.share.config": ["robots/*.yaml"],
        "qualia_arena_recorder.audit": ["*.css"],
        "qualia_agent": ["page/**/*.*"],
        "qualia_ros": ["cmake/*.*", "cmake/*_msgs/*/*.*"],
    },
    install_requires=requirements("requirements.txt"),
    extras_require={
        "ros": [
            f"{wheel}; platform_machine == 'x86_64'"
            for wheel in requirements("requirements-ros.txt")
        ],
        "learn": ["torch>=2.1,<3"],
        "dev": requirements("requirements-dev.txt"),
    },
    entry_points={"console_scripts": ["qualia = qualia_cli.__main__:main"]},
)
