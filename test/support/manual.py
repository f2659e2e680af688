"""Reads the manual's tables."""

import re

from support import ROOT


def table(page, heading):
    """The rows under a heading, each as its cells. `page` is a name that is unique in docs/."""
    (path,) = ROOT.glob(f"docs/**/{page}")
    section = re.search(rf"(?s)# {heading}\n(.*?)(\n#|$)", path.read_text())[1]
    rows = [line for line in section.splitlines() if line.startswith(("| `", "| | `"))]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)
