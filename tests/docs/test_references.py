"""What the manual names must exist, also in examples that need a key, a model or a network."""

import ast
import json
import re
import shlex
from importlib import import_module

import click
import pytest
from google.protobuf.message_factory import GetMessageClass

from ferrum.cli.main import main
from ferrum.client import from_json
from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS
from tests.docs.transcripts import DOCS, PAGES, blocks, steps_of
from tests.support import PROJECT

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
TOOLS = Catalogue.of(SERVERS).tools


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in readme] == []


def command_lines(page):
    """The words after each `ferrum`, up to the end of its command."""
    text = page.read_text()
    scripts = blocks(text, "sh") + [step.command for step in steps_of(text)]
    for script in scripts + re.findall(r"`(ferrum [^`]*)`", " ".join(prose(page).split())):
        script = re.sub(r"<<'END'.*?^END|\\\n", " ", script, flags=re.M | re.S)
        words = shlex.shlex(script.replace("\n", "\n;"), posix=True, punctuation_chars=True)
        words.whitespace_split = True
        line = None
        for word in [*words, ";"]:
            if set(word) <= set(words.punctuation_chars):
                yield from [line] if line else []
                line = None
            elif line is not None:
                line.append(word.replace("\n;", "\n"))
            elif word in ("ferrum", "scripts/ferrum"):
                line = []


@every_page
def test_commands_options_and_arguments_exist(page):
    for line in command_lines(page):
        command, words = main, list(line)
        while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]+", words[0]):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {"--help"} | {o for p in command.params for o in (*p.opts, *p.secondary_opts)}
        own = words[: words.index("--")] if "--" in words else words
        assert {word for word in own if word.startswith("--")} <= known, line
        if line[0] == "call" and words and words[0].islower():
            request = GetMessageClass(TOOLS[words[0]].method.input_type)
            for arguments in (word for word in words if word.startswith("{")):
                from_json(json.loads(arguments), request)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem != "adding-a-server"], ids=lambda page: page.stem
)
def test_python_parses_and_its_imports_exist(page):
    for block in blocks(page.read_text(), "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ferrum."):
                assert {name.name for name in node.names} <= {*import_module(node.module).__all__}
