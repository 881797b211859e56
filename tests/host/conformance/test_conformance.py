"""The official conformance suite and the Inspector, against the app of `ferrum serve`."""

import json
import os
import re
import tomllib
from collections import Counter
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
import yaml

from ferrum.host.catalogue import Catalogue
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from tests.host.conformance.fixture import FIXTURE
from tests.host.http_door import http_door
from tests.support import PROGRAMS, PROJECT, require_installed

pytestmark = pytest.mark.long

SHORTFALLS = tomllib.loads(Path(__file__).with_name("shortfalls.toml").read_text())


class Recorder(Dispatcher):
    """Notes which RPCs are called."""

    def __init__(self, settings):
        super().__init__(lambda name: SERVERS[name].servicer()(settings, self))
        self.called = set()

    def unary(self, method, request, context):
        self.called.add(method.name)
        return super().unary(method, request, context)

    def stream(self, method, request, context):
        self.called.add(method.name)
        return super().stream(method, request, context)


async def run(program, *arguments, environ):
    environ = environ | {"PATH": f"{PROGRAMS}{os.pathsep}{environ['PATH']}"}
    with anyio.fail_after(120):
        command = [require_installed(program), *arguments]
        return await anyio.run_process(command, env=environ, cwd=environ["HOME"], check=False)


def faults_by_scenario(results):
    """The checks that failed or warned, with what they said."""
    return {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: {
            check["id"]: check.get("errorMessage")
            for check in json.loads(file.read_text())
            if check["status"] in ("FAILURE", "WARNING")
        }
        for file in results.glob("*/checks.json")
    }


def required_by(revision):
    package = Path(require_installed("conformance")).resolve().parent.parent
    return set(yaml.safe_load((package / f"requirements/{revision}.yaml").read_text())["server"])


@pytest.mark.parametrize("revision", SHORTFALLS)
async def test_the_suite_passes_but_for_the_listed_shortfalls(
    revision, settings, context, environ, tmp_path, monkeypatch
):
    monkeypatch.setitem(SERVERS, FIXTURE.name, FIXTURE)
    async with (
        aclosing(Recorder(settings)) as channel,
        http_door(settings, channel, context) as url,
    ):
        options = [
            "--url",
            f"{url}/fixture/mcp",
            "--requirements",
            revision,
            "-o",
            tmp_path / "out",
        ]
        done = await run("conformance", "server", *options, environ=environ)
    faults = faults_by_scenario(tmp_path / "out")
    required = required_by(revision)
    assert required <= faults.keys(), done.stderr.decode()
    # The suite takes the text of "there is no such tool" for a result.
    assert channel.called == set(FIXTURE.descriptor().methods_by_name)

    listed = {name for entry in SHORTFALLS[revision] for name in entry["fails"]}
    vacuous = {name for entry in SHORTFALLS[revision] for name in entry.get("vacuous", ())}
    # Even a scenario that is excused must see only well-formed messages.
    found = {
        scenario
        if scenario in listed and check != "wire-schema-valid"
        else f"{scenario}:{check}": why
        for scenario, checks in faults.items()
        for check, why in checks.items()
    }
    assert {name: why for name, why in found.items() if name not in listed} == {}
    assert listed - found.keys() == set(), "these pass now; take them off the list"
    assert vacuous <= faults.keys()

    manual = (PROJECT / "docs/mcp.md").read_text()
    for kind, scenarios in {"required": required, "others": faults.keys() - required}.items():
        count = Counter("failed" if faults[s] else s in vacuous and "vacuous" for s in scenarios)
        figures = f"{len(scenarios)} | {count[False]} | {count['failed']} | {count['vacuous']}"
        assert f"| {revision}, {kind} | {figures} |" in manual


async def test_the_inspector_finds_no_fault_in_a_schema(settings, dispatcher, context, environ):
    every_server = replace(context, servers=frozenset(SERVERS))
    async with http_door(settings, dispatcher, every_server) as url:
        options = ["--cli", f"{url}/mcp", "--method", "tools/list", "--strict"]
        done = await run("mcp-inspector", *options, environ=environ)
    assert (done.returncode, done.stderr.decode()) == (0, "")  # where its warnings go
    listed = {tool["name"] for tool in json.loads(done.stdout)["tools"]}
    assert listed == Catalogue.of(SERVERS).tools.keys()
