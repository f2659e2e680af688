"""Loads the shared fixtures and options from `support`."""

import os

import hypothesis
import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = [
    f"support.{name}" for name in ("browser", "fixtures", "no_skips", "priority", "tiers")
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # Humble always checks the types of a message's fields
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in the nodes: idle threads spin, and prevent a fork
