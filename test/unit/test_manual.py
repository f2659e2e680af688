"""The manual against the code: its commands, flags, links and reference tables."""

import ast
import re
from dataclasses import fields
from importlib.util import find_spec

import pytest
import typer

from qualia_bringup.node_table import NODES
from qualia_bringup.stack import Request
from qualia_cli.main import app
from qualia_core.missions import Ending
from qualia_core.settings import Settings
from qualia_ros import topics
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.safety.reasons import GuardReason
from support.manual import ROOT, quoted, table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = r"qualia_\w+|benchmarks|config|docker|docs|examples|launch|msg|srv|test|\.ci"


def name_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def commands(command, words=()):
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))
    if not hasattr(command, "commands"):
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        yield words, flags | {"--help"}


COMMANDS = dict(commands(typer.main.get_command(app)))
SETTINGS = {
    f"{section}.{name}" for section, names in Settings().model_dump().items() for name in names
}


def code_in(page):
    prose, fenced = (re.split(r"```\w*", page.read_text())[start::2] for start in (0, 1))
    return quoted("".join(prose)) + "".join(fenced).splitlines()


@each_page
def test_each_command_and_flag_that_a_page_shows_exists(page):
    for code in code_in(page):
        if not (line := re.search(r"(?:^|bin/)(?:qualia|\./run) ([a-z][^#|;&]*)", code.strip())):
            continue
        words = [word for word in line[1].split() if word != "…"]
        fitting = [name for name in COMMANDS if name[: len(words)] == tuple(words[: len(name)])]
        assert fitting or words[0] in ("test", "install"), code  # ./run's own commands
        for name in fitting:
            assert set(re.findall(r"--[a-z-]+", line[1])) <= COMMANDS[name], code


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_each_setting_benchmark_and_link_on_a_page_exists(page):
    sections = "|".join(Settings.model_fields)
    for code in code_in(page):
        if re.fullmatch(rf"({sections})\.(?!yaml|pgm|png|zip|key|json|sqlite)[a-z_0-9]+", code):
            assert code in SETTINGS
        for name in re.findall(r"-m benchmarks\.([a-z_]+)", code):
            assert find_spec(f"benchmarks.{name}")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


@each_page
def test_pip_installs_nothing_where_the_robots_own_python_would_load_it(page):
    for block in re.split(r"```\w*", page.read_text())[1::2]:
        if re.search(r"pip install.*--user|PIP_BREAK_SYSTEM_PACKAGES", block):
            assert re.search(r"\(\s+export PYTHONUSERBASE=[^)]*pip install", block)


@each_page
def test_each_source_path_and_module_that_a_page_names_exists(page):
    for code in code_in(page):
        for path in re.findall(rf"(?<![\w/.~-])(?:{SOURCE_FOLDERS})/[\w./-]*", code):
            assert (ROOT / path).exists(), path
        for name in re.findall(r"(?<![\w/.-])qualia_\w+(?:\.\w+)+(?![\w/-])", code):
            assert is_defined(name), name


def is_defined(dotted_name):
    """Whether it is a module, or a name in one. Nothing is imported: a module may need ROS."""
    path = ROOT.joinpath(*dotted_name.split("."))
    if path.is_dir() or path.with_suffix(".py").exists():
        return True
    module = path.parent / "__init__.py" if path.parent.is_dir() else path.parent.with_suffix(".py")
    return module.exists() and bool(re.search(rf"\b{path.name}\b", module.read_text()))


def test_the_readme_leads_to_every_page():
    index = ROOT / "docs/README.md"
    assert "(docs/README.md)" in PAGES[0].read_text()
    pages = [page.relative_to(index.parent) for page in PAGES[1:] if page != index]
    assert [page for page in pages if f"({page})" not in index.read_text()] == []


def test_the_guide_can_be_read_in_twenty_minutes():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/guide/*.md")) <= 4000


def test_the_table_of_commands():
    listed = {}
    for names, _, remote in table("commands.md", "Commands"):
        for name in quoted(names):
            _, *group, last = name.replace(" \\| ", "|").split()
            listed |= {(*group, word): remote == "Yes" for word in last.split("|")}
    assert listed == {name: "--url" in flags for name, flags in COMMANDS.items()}


def test_the_table_of_launch_arguments():
    """The launch file is read and not run, since `launch` may not be installed."""
    code = {}
    for node in ast.walk(ast.parse((ROOT / "launch/stack.launch.py").read_text())):
        match node:
            case ast.Assign([ast.Name("ARGUMENTS")], value):
                code["arguments"] = set(ast.literal_eval(value))
            case ast.Call(ast.Name("Request"), _, keywords):
                code["request"] = {keyword.arg for keyword in keywords}
    _heading, *rows = table("running.md", "Starting")
    flags, arguments, _ = map(" ".join, zip(*rows, strict=True))
    assert set(re.findall(r"--[a-z-]+", flags)) == COMMANDS["up",] - {"--help", "plan"}
    assert set(re.findall(r"(\w+):=", arguments)) == code["arguments"]
    assert code["request"] == {field.name for field in fields(Request)}


def test_the_table_of_nodes():
    assert {name for row in table("architecture.md", "Nodes") for name in quoted(row[0])} == {
        *NODES
    }


@pytest.mark.parametrize(
    ("kind", "ours", "nav2s"),
    [
        (topics.Topic, "Topics", "Things to look at"),
        (topics.Service, "Services", "Services"),
        (topics.Action, None, "Actions"),
    ],
)
def test_the_tables_of_topics_services_and_actions(kind, ours, nav2s):
    actual = {entry.name: entry for entry in vars(topics).values() if isinstance(entry, kind)}
    rows = table("topics-and-settings.md", ours) if ours else []
    for names, types, *_ in (*rows, *table("reference/nav2.md", nav2s)):
        for name in quoted(names):
            package, _, type_name = actual.pop(name).type_name.split("/")
            assert {type_name, f"{package}/{type_name}"} & set(quoted(types)), name
    assert set(actual) <= set(code_in(ROOT / "docs/reference/topics-and-settings.md"))


def test_the_tables_of_the_guards_reasons():
    listed = {code for row in table("guard.md", "Reasons") for code in quoted(row[0])}
    assert listed == {reason.name.lower() for reason in GuardReason}


def test_the_table_of_mission_codes():
    listed = [code for row in table("reference/missions.md", "Codes") for code in quoted(row[0])]
    assert sorted(listed) == sorted(code.name.lower() for code in (*Failure, *Ending))


def test_the_reference_names_every_setting():
    rows = table("topics-and-settings.md", "Settings")
    assert {quoted(row[0])[0] for row in rows} == set(Settings.model_fields)
    named = set()
    for indent, key in re.findall(
        r"(?m)^( +)(?:# )?(\w+):", (ROOT / "config/qualia.yaml").read_text()
    ):
        if len(indent) == 4:
            section = key
        elif len(indent) == 6:
            named.add(f"{section}.{key}")
    assert named == SETTINGS
