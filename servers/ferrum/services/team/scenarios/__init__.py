"""The bundled scenarios. Each has a script, which the stand-in model reads out."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from ferrum.api.team.v1 import team_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, NotFoundError, from_json
from ferrum.engines.git import Git
from ferrum.engines.origin import Origin

STAND_IN = "stand-in"
NAMES = ("project-coach", "coding")
SCRIPTED = (
    "Stand-in: its replies are a script that was written for the sample inputs. No model wrote "
    "them. Name a model to see real work."
)


def listed() -> Iterator[pb.Scenario]:
    for name in NAMES:
        scenario = _read(name)
        yield pb.Scenario(name=name, description=scenario["about"], inputs=scenario.get("inputs"))


def named(given: str) -> str:
    if (name := given.strip().lower().replace("_", "-") or NAMES[0]) not in NAMES:
        raise NotFoundError(
            f"there is no scenario {given!r}; there are {' and '.join(NAMES)}", field="scenario"
        )
    return name


def submission(name: str, demo: pb.RunDemoRequest) -> pb.SubmitRequest:
    scenario = _read(name)
    inputs = scenario.get("inputs", {})
    if unknown := set(demo.inputs) - set(inputs):
        takes = " and ".join(inputs) or "nothing"
        raise InvalidArgumentError(
            f"{name} takes {takes}, and not {min(unknown)!r}", field="inputs"
        )
    inputs |= demo.inputs
    request = from_json(scenario["submit"], pb.SubmitRequest)
    request.goal = re.sub(r"\{(\w+)\}", lambda key: inputs[key[1]].strip(), request.goal)
    request.setup.MergeFrom(demo.setup)
    request.caps.CopyFrom(demo.caps)
    if not request.setup.everyone.ByteSize():
        request.setup.everyone.model = STAND_IN
    return request


def is_scripted(request: pb.SubmitRequest) -> bool:
    setup = request.setup
    roles = (setup.planner, setup.implementer, setup.reviewer)
    return any((one if one.ByteSize() else setup.everyone).model == STAND_IN for one in roles)


def scripted(name: str, topic: str, occasion: str) -> str:
    """Empty, and so malformed, where the script has no line."""
    script = _read(name)["script"]
    line = script.get(f"{topic}.{occasion}") or script.get(topic)
    return json.dumps(line) if line else ""


async def furnish(name: str, folder: Path, context: CallContext) -> CallContext:
    """The caller's context, with the scenario's repository, or nothing, in place of its roots."""
    if not (files := _read(name).get("files")):
        return replace(context, roots=(), origin=None)
    context = replace(context, roots=(folder,), origin=None)
    git = await Git.create(folder, context)
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    for key, value in (await Origin(git, context, "", "").identity()).items():
        await git.run("config", "--", key, value)
    await git.run("add", "--all")
    await git.run("commit", "--quiet", "--no-gpg-sign", "--message=Start")
    return context


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(f"{name}.toml").read_text("utf-8"))
