"""The examples that can run here, as they are written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from ferrum.host.registry import SERVERS
from tests.docs.transcripts import DOCS, PAGES, Step, blocks, steps_of, type_in, with_free_ports
from tests.services.markets.sources import Sources
from tests.serving import ferrum_serve
from tests.support import PROJECT, require_program

WORKED = [page.stem for page in PAGES if steps_of(page.read_text())]
QUICK = ("coding", "metering", "review")


def test_every_server_has_a_page_with_a_worked_example():
    pages = {"agent": "runs", "team": "teams", "access": "serving"}
    assert {pages.get(server, server) for server in SERVERS} <= set(WORKED)


def test_what_is_shown_must_be_printed():
    step = Step("", "Total  2\n...\ndone\n")
    assert step.fits("Total 2\nand more\ndone")
    assert not any(map(step.fits, ["Total 3\ndone", "Total 2\ndone twice", ""]))


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=() if page in QUICK else pytest.mark.long) for page in WORKED]
)
def test_a_worked_example_prints_what_it_shows(page, tmp_path, environ, request):
    text = (DOCS / f"{page}.md").read_text()
    if "$ curl" in text:
        require_program("curl")
    if page in ("memory", "knowledge", "persona"):
        environ["FERRUM_EMBEDDING_MODEL"] = request.getfixturevalue("embeddings")
    steps = steps_of(with_free_ports(text))
    with Sources() as markets:
        results = type_in(steps, tmp_path / "pantry", environ | markets.variables)
    for step, (printed, exit_code) in zip(steps, results, strict=True):
        assert step.fits(printed), f"$ {step.command}\n{printed}"
        assert exit_code == step.exit_code, f"$ {step.command}\n{printed}"


def python_block(page, containing):
    (block,) = [b for b in blocks((DOCS / page).read_text(), "python") if containing in b]
    return block


def test_the_ap2_example_accepts_its_payment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(python_block("ap2.md", "sign_open_pair"), {})
    assert "4.50 USD" in capsys.readouterr().out


def test_the_codecs_example_has_the_shapes_that_it_states():
    exec(python_block("turboquant.md", "codec.encode"), names := {})
    assert (names["packed"].shape, names["restored"].shape) == ((1000, 66), (1000, 128))


@pytest.mark.long
def test_the_openai_example_gets_its_reply(environ, monkeypatch, capsys):
    with ferrum_serve(environ, "inference") as served:
        monkeypatch.setenv("FERRUM_TOKEN", served.token)
        program = python_block("openai-api.md", "OpenAI(")
        exec(program.replace("http://localhost:7430", served.url), names := {})
        names["client"].close()
    assert "Hello stand-in" in capsys.readouterr().out


@pytest.mark.long
def test_the_guide_adds_a_server(tmp_path, workspace, environ):
    guide, copy = (DOCS / "adding-a-server.md").read_text(), tmp_path / "copy"
    for folder in ("servers", "clients", "proto", "codegen"):
        shutil.copytree(
            PROJECT / folder, copy / folder, ignore=shutil.ignore_patterns("node_modules")
        )
    for name, content in re.findall(r"^`(\S+)`[^\n]*:\n\n```\w+\n(.*?)^```", guide, re.M | re.S):
        (copy / name).parent.mkdir(parents=True)
        (copy / name).write_text(content)
    (copy / "servers/ferrum/services/words/__init__.py").touch()
    line, registry = re.search(r"Add `(.*?)` to `SERVERS` in `(.*?)`", guide).groups()
    before = (copy / registry).read_text()
    (copy / registry).write_text(before.replace('Server("access"),', f'Server("access"), {line}'))
    (workspace / "README.md").write_text("one two\nthree\n")
    paths = os.pathsep.join(str(copy / part) for part in (".", "servers", "clients/python"))

    def python(*arguments):
        command, variables = [sys.executable, *arguments], environ | {"PYTHONPATH": paths}
        done = subprocess.run(command, cwd=workspace, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-m", "codegen")
    call = ["call", "words_count", '{"path": "README.md"}']
    assert '"words": 3' in python("-c", "from ferrum.cli.main import main; main()", *call)
