import pytest
from typer.testing import CliRunner

from qualia_cli.main import app


@pytest.mark.parametrize("words", [("link", "--scope", "read"), ("token", "rotate", "read")])
def test_it_says_that_loopback_needs_no_token_and_keeps_that_out_of_its_output(run, words):
    with run.home.locked(run.id):
        result = CliRunner().invoke(app, [*words, "--home", str(run.home.path)])
    assert result.exit_code == 0
    assert "loopback" in result.stderr
    assert "does not shut them out" in result.stderr
    assert all(line.startswith("http") for line in result.stdout.splitlines())
