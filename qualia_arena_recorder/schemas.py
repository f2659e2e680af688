"""`ros2msg` schemas, so that a reader needs no ROS install to decode our evidence."""

import os
import re
from pathlib import Path

from qualia_core.errors import QualiaError

# A field whose type is a message: capitalised, with or without its package.
_NESTED = re.compile(r"^[ \t]*(?:(\w+)/)?([A-Z]\w*)(?:\[[^\]]*\])?[ \t]+\w", re.MULTILINE)


def schema_of(type_name: str) -> str:
    """The definition of `package/msg/Name`, followed by those of all the types within it."""
    package, _, name = type_name.split("/")
    wanted = [(package, name)]
    sections: list[str] = []
    for package, name in wanted:  # grows as nested types are found
        text = _definition(package, name)
        sections.append(f"{'=' * 80}\nMSG: {package}/{name}\n{text}" if sections else text)
        for nested_package, nested_name in _NESTED.findall(text):
            if (nested := (nested_package or package, nested_name)) not in wanted:
                wanted.append(nested)
    return "\n".join(sections)


def _definition(package: str, name: str) -> str:
    for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep):
        if (path := Path(prefix, "share", package, "msg", f"{name}.msg")).exists():
            return path.read_text(encoding="utf-8")
    raise QualiaError(f"no definition of {package}/msg/{name} under AMENT_PREFIX_PATH")
