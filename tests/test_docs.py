"""The docs name every key, field and command, and link only to what is there."""

import re

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.cli import commands
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import keys_of
from scripts import reference
from tests.pipeline import quick_config
from tests.processes import ROOT


def missing(names, page):
    text = (ROOT / "docs" / page).read_text()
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
    assert missing(names, "commands.md") == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
