"""Runs `qualia audit`, and reads the citations in its report."""

import json

from typer.testing import CliRunner

from qualia_cli.main import app


def qualia(home, *words):
    words = ["audit", *map(str, words), "--home", str(home.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def report_of(home, *words, exit_code=0):
    result = qualia(home, *words, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def cited_hashes(value):
    if isinstance(value, list):
        return set().union(*map(cited_hashes, value))
    if not isinstance(value, dict):
        return set()
    return {value["sha256"]} if "offset" in value else cited_hashes([*value.values()])


def first_cited(failure, report):
    sha256 = report["cause"]["citations"][0]["sha256"]
    name = next(each["name"] for each in report["segments"] if each["sha256"] == sha256)
    return failure.segments[0].with_name(name), sha256
