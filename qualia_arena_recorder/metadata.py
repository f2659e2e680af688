"""rosbag2's `metadata.yaml`, in version 5, which Humble and Jazzy both read."""

import json
from collections.abc import Sequence
from pathlib import Path

import yaml

from qualia_arena_recorder.segment import Channel
from qualia_core.storage.files import write_atomically

Span = tuple[str, int, int, int]
"""A file's name, start, end and message count."""


def write_metadata(
    folder: Path, spans: Sequence[Span], counts: Sequence[tuple[Channel, int]]
) -> None:
    names, starts_ns, ends_ns, messages = zip(*spans, strict=True)
    information = {
        "version": 5,
        "storage_identifier": "mcap",
        **_extent(min(starts_ns), max(ends_ns), sum(messages)),
        "topics_with_message_count": [
            {
                "topic_metadata": {
                    "name": channel.topic,
                    "type": channel.type_name,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": channel.offered_qos,
                },
                "message_count": count,
            }
            for channel, count in counts
        ],
        "compression_format": "",
        "compression_mode": "",
    }
    lines = [yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)]
    # The lists grow with the run. JSON is valid YAML, and a hundred times quicker than PyYAML.
    lines += ["  relative_file_paths:\n", *(f"  - {json.dumps(name)}\n" for name in names)]
    lines += ["  files:\n"]
    lines += (f"  - {json.dumps({'path': name, **_extent(*rest)})}\n" for name, *rest in spans)
    write_atomically(folder / "metadata.yaml", "".join(lines).encode())


def _extent(start_ns: int, end_ns: int, message_count: int) -> dict[str, object]:
    return {
        "starting_time": {"nanoseconds_since_epoch": start_ns},
        "duration": {"nanoseconds": end_ns - start_ns},
        "message_count": message_count,
    }
