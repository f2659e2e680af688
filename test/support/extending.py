"""The example package of docs/guide/extending.md."""

import re

from support import ROOT


def write_example_package(folder):
    """Save each code block that starts with a file's name. Returns the settings file."""
    page = (ROOT / "docs/guide/extending.md").read_text("utf-8")
    (folder / "my_robot").mkdir()
    for name, text in re.findall(r"```\w+\n# (my_robot/\S+)\n(.*?)```", page, re.S):
        (folder / name).write_text(text, "utf-8")
    return folder / "my_robot/settings.yaml"
