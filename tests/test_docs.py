"""The docs name every key, field, command and option, and link only to what is there."""

import re

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.cli import commands
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import keys_of
from scripts import reference
from tests.pipeline import quick_config
from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]


def missing(names, *pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` .(]", text)]


def test_the_reference_is_that_of_the_code():
    stale = "run: .venv/bin/python scripts/reference.py > docs/reference.md"
    assert (ROOT / "docs/reference.md").read_text() == reference.page(), stale
    assert missing(keys_of(Config), "reference.md") == []
    assert missing(ALGORITHMS, "algorithms.md") == []
    assert missing(apex_zmq.algorithms.__all__, "adding-an-algorithm.md") == []


def test_every_command_function_and_field_is_described(tmp_path):
    names = {*commands.commands, *apex_zmq.__all__}
    for name in ALGORITHMS:
        summary = apex_zmq.train(
            quick_config(name), tmp_path / name, {"stop.updates": 1}, serial=True
        )
        names |= {*summary, *summary["actors"][0]}
    assert missing(names, "commands.md", "run-directory.md") == []


def test_every_option_and_its_variable_is_named():
    params = [param for command in commands.commands.values() for param in command.params]
    options = [param for param in params if param.param_type_name == "option" and not param.hidden]
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    variables = {option.envvar for option in options if option.envvar}
    names = flags - {"--prune"} | variables  # pruning is the default, so --no-prune is named
    assert missing(names, "commands.md", "operations.md", "sweeps.md") == []


def test_the_deeper_imports_that_the_guide_promises_give_the_public_names():
    guide = (ROOT / "docs/adding-an-algorithm.md").read_text()
    imports = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[-1]
    exec(imports, {}, imported := {})
    names = ["Apex", "ApexSettings", "quantile_loss", "of_action", "Count"]
    assert imported == {name: getattr(apex_zmq.algorithms, name) for name in names}


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {path}#{anchor}"
