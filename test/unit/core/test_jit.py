import os
import subprocess
import sys

import pytest

from support import ROOT

CALLEE = """
from qualia_core.jit import kernel
LIMIT = {limit}
@kernel
def step():
    return {step}
"""
CALLERS = """
from qualia_core.jit import kernel
from callee import {name}
@kernel
def call():
    return {expression}
"""
MAIN = """
import of_kernel, of_constant
print(of_kernel.call(), of_constant.call(), len(of_constant.call.stats.cache_hits))
"""


@pytest.mark.slow
def test_a_cached_kernel_is_compiled_again_only_when_something_that_it_imports_changes(tmp_path):
    (tmp_path / "of_kernel.py").write_text(CALLERS.format(name="step", expression="step()"))
    (tmp_path / "of_constant.py").write_text(CALLERS.format(name="LIMIT", expression="LIMIT"))

    def run(step, limit):
        (tmp_path / "callee.py").write_text(CALLEE.format(step=step, limit=limit))
        variables = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "random"}
        command = [sys.executable, "-B", "-c", MAIN]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()

    assert run(1, 5) == ["1", "5", "0"]
    assert run(2, 5) == ["2", "5", "1"]
    assert run(2, 6) == ["2", "6", "0"]
