"""Keeps the home's path and the settings' secrets out of what is recorded and exported."""

import json
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from qualia_arena_recorder.segment import Message
from qualia_core import __version__
from qualia_core.state.home import Home
from qualia_core.state.private_paths import PrivatePaths
from qualia_core.state.run import Run
from qualia_ros.topics import RUN_INFO

HIDDEN = "(hidden)"
SECRET_SETTINGS = (
    ("agent", "private_key"),
    ("docking", "dock_command"),  # a shell command may hold a password
    ("docking", "undock_command"),
)
_TEXT_AT = 8  # in a `std_msgs/String`
_UNDECODABLE = (SerdeError, TypesysError, AssertionError, LookupError, ValueError, struct.error)


def run_info(run: Run) -> str:
    """The text of the `run_info` topic."""
    about = json.dumps({"version": __version__, "run": run.model_dump(mode="json")})
    return PrivatePaths.of(run.home).hide(_without_secrets(about))


def is_run_info(topic: str) -> bool:
    return topic.endswith(f"/{RUN_INFO.name}")


class Redactor:
    """Rewrites the strings of a message of any type. Most messages cost only a search."""

    def __init__(self, home: Home, run_infos: Iterable[Message] = ()) -> None:
        """In older evidence, `run_infos` give the path that the home had when it was recorded."""
        self._paths = PrivatePaths.of(home, filter(None, map(_recorded_home, run_infos)))
        self._prefixes = [p.encode(errors="surrogateescape") for p in self._paths.prefixes]

    def __call__(self, message: Message) -> Message:
        is_info = is_run_info(message.channel.topic)
        if not is_info and not any(prefix in message.cdr for prefix in self._prefixes):
            return message
        type_name = message.channel.type_name
        try:
            types = _types(type_name, message.schema)
            decoded = types.deserialize_cdr(message.cdr, type_name)
            if not self._rewrite(decoded, is_info=is_info):
                return message
            return replace(message, cdr=bytes(types.serialize_cdr(decoded, type_name)))
        except _UNDECODABLE:
            return replace(message, cdr=self._masked(message.cdr))

    def _rewrite(self, decoded: Any, *, is_info: bool) -> bool:
        """In place. Returns whether anything changed."""
        has_changed = False

        def hidden(value: Any) -> Any:
            nonlocal has_changed
            if isinstance(value, str):
                text = self._paths.hide(_without_secrets(value) if is_info else value)
                has_changed |= text != value
                return text
            if isinstance(value, list):
                return list(map(hidden, value))
            for field in fields(value) if is_dataclass(value) else ():
                setattr(value, field.name, hidden(getattr(value, field.name)))
            return value

        hidden(decoded)
        return has_changed

    def _masked(self, cdr: bytes) -> bytes:
        """Without its fields, a message must keep its length."""
        paths = b"|".join(re.escape(prefix) + rb"[^\0\s'\"]*" for prefix in self._prefixes)
        return re.sub(paths or b"(?!)", lambda found: b"*" * len(found[0]), cdr)


def _without_secrets(text: str) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        settings = (about := json.loads(text))["run"]["settings"]
        for section, key in SECRET_SETTINGS:
            if settings.get(section, {}).get(key):
                settings[section][key] = HIDDEN
        return json.dumps(about)
    return text


def _recorded_home(info: Message) -> PurePath | None:
    with suppress(ValueError, LookupError, TypeError):
        return PurePath(json.loads(info.cdr[_TEXT_AT:].partition(b"\0")[0])["run"]["home"]["path"])
    return None


@lru_cache(maxsize=64)
def _types(type_name: str, schema: str) -> Typestore:
    types = get_typestore(Stores.EMPTY)
    types.register(get_types_from_msg(schema, type_name))
    return types
