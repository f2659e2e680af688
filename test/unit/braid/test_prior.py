import json
import math

import pytest
import typer
from typer.testing import CliRunner

from qualia_braid.fly_prior.connectome import build_prior
from qualia_braid.fly_prior.file import choose_prior, load_prior, save_prior
from qualia_braid.fly_prior.prior import DEFAULT_PRIOR, CellType, FlyPrior
from qualia_cli.commands.prior import build, show
from qualia_core.errors import QualiaError
from qualia_core.settings import load_settings
from qualia_core.settings.schema import Fly

TABLE = """type,class,dimorphism,total_in
EPG,CX,isomorphic,205511
"aSP-g(1), a/b",,potentially male-specific,7926
[red]x,,isomorphic,not counted
"""
NAMES = ["EPG", "aSP-g(1), a/b"]
BUILT = FlyPrior((CellType("EPG", 205511), CellType(NAMES[1], 7926, "potentially male-specific")))


def prior_of(*strengths):
    return FlyPrior(tuple(CellType(f"t{n}", strength) for n, strength in enumerate(strengths)))


@pytest.mark.parametrize(
    ("strengths", "weight"),
    [((1, 4), 0.625), ((4, 8, 2), 0.583333), ((19, 3, 33, 12, 25), 0.557576)],
)
def test_the_uncertainty_weight_is_the_mean_factor(strengths, weight):
    risk = prior_of(*strengths).risk()
    assert (round(risk.uncertainty_weight, 6), risk.semantic_novelty) == (weight, 0)


def test_coupling_scales_a_belief_and_returns_the_sum_of_factors():
    assert prior_of(4, 8, 2).couple([10, 20, 40]) == ([5, 20, 10], 1.75)


def test_the_default_prior_has_its_published_values():
    risk = DEFAULT_PRIOR.risk()
    assert round(risk.uncertainty_weight, 6) == 0.267964
    assert round(risk.semantic_novelty, 6) == 0.104415


@pytest.mark.parametrize(
    ("scale", "used"), [(2, 2), (0, 0.25), (-math.inf, 0.25), (9, 4), (math.inf, 4)]
)
def test_the_scale_is_clamped(scale, used):
    assert prior_of(1, 4).factors(scale) == [used / 4, used]


def test_the_weight_stops_at_one_and_novelty_ignores_the_scale():
    risk = DEFAULT_PRIOR.risk(4)
    assert (risk.uncertainty_weight, round(risk.semantic_novelty, 6)) == (1, 0.104415)


def test_a_scale_that_is_no_number_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="must be a number"):
        DEFAULT_PRIOR.risk(math.nan)
    monkeypatch.setenv("QUALIA_FLY_COUPLING_SCALE", "nan")
    with pytest.raises(QualiaError, match="QUALIA_FLY_COUPLING_SCALE"):
        load_settings()


@pytest.fixture
def saved(tmp_path):
    save_prior(tmp_path / "mine.json", BUILT)
    return tmp_path / "mine.json"


def test_the_settings_choose_the_prior(saved):
    assert choose_prior(Fly()) == DEFAULT_PRIOR
    assert choose_prior(Fly(prior_path=saved)) == BUILT
    assert choose_prior(Fly(mode="off", prior_path="absent")) is None


def test_a_prior_may_be_reformatted(saved):
    saved.write_text(json.dumps(json.loads(saved.read_text()), sort_keys=True), "utf-8-sig")
    assert load_prior(saved) == BUILT


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("7926", "7927", "checksum"),
        ("potentially male-specific", "isomorphic", "checksum"),
        ("7926", "NaN", "must be finite"),
        ("7926", "-1", "not negative"),
        ("isomorphic", "odd", "dimorphism of 'EPG'"),
        ('"version": 1', '"version": 2', "version 2"),
        ('"types": [', '"types": [], "x": [', "no coupled type"),
        ('"sha256"', '"md5"', "sha256"),
        ("]", "", "not a complete file"),
        ("{", "[" * 100_000, "not a complete file"),
        ("]", " " * 9_000_000 + "]", "over 8 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_prior_is_refused_by_name(saved, old, new, why):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(QualiaError, match=rf"bad fly prior .*mine\.json: .*{why}"):
        choose_prior(Fly(prior_path=saved))


def test_a_missing_prior_is_refused_by_name(tmp_path):
    with pytest.raises(QualiaError, match=r"absent\.json: No such file"):
        load_prior(tmp_path / "absent.json")


@pytest.mark.parametrize("content", [TABLE, '{"format": "qualia.fly-prior", "version": 2}'])
def test_saving_never_replaces_a_newer_prior_or_another_file(saved, content):
    saved.write_text(content)
    with pytest.raises(QualiaError, match="will not replace"):
        save_prior(saved, BUILT)
    assert saved.read_text() == content


def built(folder, table, names=NAMES):
    (folder / "types.csv").write_text(table, newline="")
    return build_prior(folder, names)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("; a", ", a").replace("205511", "205.511,00"),
        TABLE.replace(",", "\t").replace("\t a", ", a").replace("205511", "205 511"),
        "Exported 2025\n\n" + TABLE.replace("total_in", " Total In").replace("iso", "Iso"),
        TABLE.replace("205511", '"205,511"').replace("7926", "7926.0") + ",,,\n\nTotal,,,213437\n",
    ],
)
def test_a_table_however_saved_gives_the_same_prior(tmp_path, table):
    assert built(tmp_path, table) == BUILT


def test_without_totals_in_strength_is_summed_over_the_edges(tmp_path):
    (tmp_path / "type_edges.csv").write_text("pre_type,post_type,weight\na,b,3\nb,a,1\nc,b,1\n")
    prior = built(tmp_path, "type,dimorphism\na,isomorphic\nb,sexually dimorphic\n", ["a", "b"])
    assert (prior.risk().uncertainty_weight, prior.risk().semantic_novelty) == (0.625, 0.8)


@pytest.mark.parametrize(
    ("table", "names", "why"),
    [
        (TABLE, ["EPg"], "no type 'EPg'.*closest are 'EPG'"),
        (TABLE, ["EPG", "EPG"], "coupled 2 times"),
        (TABLE, ["[red]x"], "line 4: total_in is 'not counted'"),
        (TABLE.replace("205511", "205.000"), NAMES, "line 2.*ambiguous"),
        (TABLE.replace("205511", "205,511"), NAMES, "line 2 has more cells"),
        (TABLE.replace("205511", "inf"), NAMES, "not a count"),
        (TABLE.replace("205511", "0"), ["EPG"], "no coupled type has any input"),
        (TABLE + "EPG,CX,isomorphic,1\n", NAMES, "line 5: 'EPG' is listed again"),
        (TABLE.replace("total_in", "input"), NAMES, "no total_in column"),
        ("", NAMES, "no header with type and dimorphism"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, table, names, why):
    with pytest.raises(QualiaError, match=why):
        built(tmp_path, table, names)


def test_the_reference_tables_give_the_default_prior(data):
    names = [cell.name for cell in DEFAULT_PRIOR.types]
    assert build_prior(data / "connectome", names) == DEFAULT_PRIOR


def run(*arguments):
    app = typer.Typer()
    app.command()(build)
    app.command()(show)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_show_explains_the_prior_in_use(monkeypatch):
    assert "uncertainty_weight=0.267964" in run("show")
    monkeypatch.setenv("QUALIA_FLY_MODE", "off")
    assert "is off" in run("show")


def test_build_and_show_keep_names_as_text(tmp_path):
    name, out = "[red]x\x1b[2J", tmp_path / "priors" / "mine.json"
    (tmp_path / "t.csv").write_text(f"{TABLE}{name},,male-specific,205511\n")
    shown = run("build", tmp_path / "t.csv", "--out", out, "--type", "EPG", "--type", name)
    assert shown == run("show", out)
    assert r"[red]x\x1b[2J" in shown
    assert "semantic_novelty=0.500000" in shown
