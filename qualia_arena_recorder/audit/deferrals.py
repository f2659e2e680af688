"""`deferred.yaml`, in which a user puts findings off until a date.

Each value is taken as it was typed: YAML itself would read the id 0123456701 as an octal number.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

import yaml

from qualia_arena_recorder.audit.findings import ID_DIGITS, Deferral
from qualia_core.errors import QualiaError
from qualia_core.storage.yaml_files import compose_yaml

KEYS = ("id", "reason", "revisit")
MAX_REASON_CHARACTERS = 1000
MAX_PROBLEMS = 10
_ID = re.compile(f"[0-9a-f]{{{ID_DIGITS}}}")
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[Tt ]\s*\d\d?:\d\d.*)?")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_NULL = "tag:yaml.org,2002:null"


class Deferrals(NamedTuple):
    by_id: dict[str, Deferral]
    problems: list[str]
    """An entry with a problem defers nothing. The others still hold."""


def read_deferrals(path: Path) -> Deferrals:
    if not path.exists():
        other = path.with_suffix(".yml")
        return Deferrals({}, [f"{other} is not read: name it {path.name}"] * other.exists())
    try:
        documents = [each for each in compose_yaml(path) if each.tag != _NULL]
    except QualiaError as error:
        advice = "Indent with spaces, and quote a reason that has a colon"
        return Deferrals({}, [f"{error}. Nothing is deferred. {advice}"])
    by_id: dict[str, Deferral] = {}
    problems = []
    for document in documents:
        for entry in document.value if isinstance(document, yaml.SequenceNode) else [document]:
            try:
                finding, deferral = _parse(entry)
                if by_id.setdefault(finding, deferral) is not deferral:
                    raise QualiaError(f"{finding} is deferred already, further up")
            except QualiaError as error:
                problems.append(f"{path}, line {entry.start_mark.line + 1}: {error}")
    if (others := len(problems) - MAX_PROBLEMS) > 0:
        problems[MAX_PROBLEMS:] = [f"{path} has {others} more problems"]
    return Deferrals(by_id, problems)


def _parse(entry: yaml.Node) -> tuple[str, Deferral]:
    form = "each entry is `- id: ID`, with `reason: TEXT` and `revisit: YYYY-MM-DD` below it"
    if not isinstance(entry, yaml.MappingNode):
        raise QualiaError(form)
    fields = {}
    for key, value in entry.value:
        if not isinstance(key, yaml.ScalarNode):
            raise QualiaError(form)
        if (name := key.value.lower()) not in KEYS:
            raise QualiaError(f"{key.value!r:.60} is an unknown key: {form}")
        if name in fields:
            raise QualiaError(f"{name} is given twice: {form}")
        if not isinstance(value, yaml.ScalarNode):
            raise QualiaError(f"{name} must be one value: put it in quotes")
        fields[name] = "" if value.tag == _NULL else " ".join(value.value.split())
    if missing := [name for name in KEYS if not fields.get(name)]:
        raise QualiaError(f"it has no {' and no '.join(missing)}: {form}")
    if not _ID.fullmatch(finding := fields["id"].lower()):
        raise QualiaError(f"{fields['id']!r:.60} is not a finding's id, of {ID_DIGITS} hex digits")
    if len(fields["reason"]) > MAX_REASON_CHARACTERS:
        raise QualiaError(f"the reason is over {MAX_REASON_CHARACTERS:,} characters")
    return finding, Deferral(reason=fields["reason"], revisit=_date(fields["revisit"]))


def _date(text: str) -> date:
    """In digits the year comes first, since 01/02/2027 is two different days."""
    if match := _DATE.fullmatch(text):
        with suppress(ValueError):
            return date(*map(int, match.groups()))
    for form in _NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(text.replace(",", ""), form).date()
    raise QualiaError(f"revisit is {text!r:.60}: give a date that exists, as YYYY-MM-DD")
