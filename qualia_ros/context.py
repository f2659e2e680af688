"""Starts rclpy with the middleware settings of our own nodes."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import rclpy
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import get_rmw_implementation_identifier

from qualia_core.storage.files import write_atomically
from qualia_ros.fastdds import PROFILE_VARIABLE, overrides_for


@contextmanager
def ros_context(folder: Path, arguments: Sequence[str] = ()) -> Iterator[None]:
    """Initialise rclpy, with `--ros-args` and with the DDS profile stored in `folder`.

    rclpy's signal handlers stay off: they would prevent a last message, such as a zero velocity.
    """
    is_fast_dds = "fastrtps" in get_rmw_implementation_identifier()
    with _fast_dds_settings(folder) if is_fast_dds else nullcontext():
        # Logs go to the terminal and to the evidence, which is bounded; log files are not.
        rclpy.init(
            args=[*arguments, "--ros-args", "--disable-external-lib-logs"],
            signal_handler_options=SignalHandlerOptions.NO,
        )
        try:
            yield
        finally:
            rclpy.shutdown()


@contextmanager
def _fast_dds_settings(folder: Path) -> Iterator[None]:
    before, overrides = dict(os.environ), overrides_for(os.environ)
    if overrides.profile:
        path = folder / f"fastdds-{zlib.crc32(overrides.profile):08x}.xml"
        if not path.exists():  # a restart must work on a full disk
            write_atomically(path, overrides.profile)
        os.environ[PROFILE_VARIABLE] = str(path)
    os.environ.update(overrides.variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
