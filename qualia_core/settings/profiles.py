"""Finds the profiles of known robots: the files in `config/robots/`."""

from pathlib import Path

from qualia_core.errors import QualiaError


def robot_profiles() -> dict[str, Path]:
    """Each robot's settings file, by name."""
    packages = Path(__file__).resolve().parents[2]
    wheel, checkout = packages / "qualia_ros/share", packages
    colcon = (prefix / "share/qualia" for prefix in packages.parents)
    for root in (wheel, checkout, *colcon):
        if paths := sorted(root.glob("config/robots/*.yaml")):
            return {path.stem: path for path in paths}
    return {}


def profile_path(robot: str) -> Path:
    profiles = robot_profiles()
    if not profiles:
        raise QualiaError("this install has no config/robots folder: reinstall Qualia")
    if robot not in profiles:
        raise QualiaError(f"there is no robot {robot!r}; there are {', '.join(profiles)}")
    return profiles[robot]
