import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from qualia_cli.main import app
from support.learning import candidate, home_with_evidence


@pytest.fixture
def qualia(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "nice", lambda _: 0)
    monkeypatch.setenv("QUALIA_HOME", str(home_with_evidence(tmp_path).path))
    return lambda *words: CliRunner().invoke(app, list(map(str, words)))


def test_an_operator_imports_approves_and_rolls_back(qualia, tmp_path):
    (file := tmp_path / "a model.safetensors").write_bytes(candidate().to_bytes())
    imported = qualia("model", "import", file)
    assert imported.exit_code == 0
    assert "pass  AUROC, slipping" in imported.stdout
    assert "promoted to generation 1" in qualia("model", "show").stdout
    assert "approved by Ada" in qualia("model", "approve", "--by", "Ada").stdout
    assert "to 0" in qualia("model", "rollback", "--reason", "[red]\x1b[2J").stdout
    assert r"rolled back: [red]\x1b[2J" in qualia("model", "list").stdout
    assert json.loads(qualia("model", "list", "--json").stdout)["generation"] == 0

    file.write_bytes(b"")
    refused = qualia("model", "import", file)
    assert (refused.exit_code, "FAIL  digests" in refused.stdout) == (1, True)


def test_a_workstation_trains_from_logs_and_writes_a_file(qualia, tmp_path):
    (config := tmp_path / "quick.yaml").write_text(
        "/**: {ros__parameters: {learning: {min_driving_s: 40, iterations: 100}}}"
    )
    logs, out = sorted(tmp_path.glob("home/evidence/*/*.mcap"))[:2], tmp_path / "out.safetensors"
    flags = "--home", tmp_path / "workstation", "--config", config, "--out", out
    trained = qualia("improve", "--from", *logs, *flags)
    assert "error ÷ copy-last" in trained.stdout
    assert "round-1.png" in trained.stdout
    assert "all 2 cited are sealed" in qualia("model", "import", out).stdout


def test_inference_and_evaluation_need_no_torch_and_the_nodes_no_numba():
    def loads(*modules):
        imports = "".join(f"import qualia_jepa_runtime.{module};" for module in modules)
        code = f"{imports} import sys; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not {"torch", "numba", "scipy"} & loads(
        "inference.runtime", "registry.registry", "training.scheduler", "registry.pins"
    )
    assert "torch" not in loads("training.pipeline")
