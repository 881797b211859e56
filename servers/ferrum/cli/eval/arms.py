"""A set-up as it is typed: memory, agent=claude, model=claude-haiku-4-5,instructions=AGENTS.md."""

import re
from pathlib import Path

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.team.v1.workflow_pb2 import Memory, Shape
from ferrum.cli.common.models import BUILT_IN, model_name
from ferrum.cli.team.options import choice
from ferrum.client import InvalidArgumentError
from ferrum.core.text import read_document

HELP = (
    "Any of agent=NAME, model=NAME, lessons=none|fitting|irrelevant|L1+L2 and instructions=FILE, "
    "with commas between them; command=CMD may come last. memory is short for lessons=fitting, "
    "and no-memory for lessons=none. With shape=single-agent|planner-executor|reviewer-loop|"
    "approval-gate or memory=isolated|shared|persistent, a team does the work."
)
_SHORT = {"memory": "lessons=fitting", "no-memory": "lessons=none"}
_READ_BY_AGENTS = ("agents.md", "claude.md")


def arm_of(text: str, repository: Path) -> tuple[pb.Arm, list[str]]:
    """With the files that would give the other set-up its instructions too."""
    head, *command = re.split(r"(?i)(?:^|,)\s*command\s*=", text, maxsplit=1)
    arm, without = pb.Arm(name=text.strip()[:200], agent_command="".join(command).strip()), []
    if command and not arm.agent_command:
        raise InvalidArgumentError("`command=` is empty")
    for part in filter(None, map(str.strip, head.split(","))):
        key, _, value = map(str.strip, _SHORT.get(part.lower(), part).partition("="))
        match key.lower() if value else "":
            case "agent":
                arm.agent = value
            case "model":
                arm.model = value
            case "shape":
                arm.team.shape = choice(Shape, value)
            case "memory":
                arm.team.memory = choice(Memory, value)
            case "lessons":
                _set_lessons(arm, value)
            case "instructions":
                file = Path(value).expanduser().absolute()
                arm.instructions = read_document(file)
                without += _read_by_agents(file, repository)
            case _:
                raise InvalidArgumentError(f"{part!r} is no part of a set-up. {HELP}")
    if arm.agent.lower() in BUILT_IN and not arm.agent_command:
        arm.model = model_name(arm.model)
    return arm, without


def _read_by_agents(file: Path, repository: Path) -> list[str]:
    """Its names in the repository. CLAUDE.md is often a link to AGENTS.md."""
    return [
        one.relative_to(repository).as_posix()
        for one in dict.fromkeys([file.parent.resolve() / file.name, file.resolve()])
        if one.name.lower() in _READ_BY_AGENTS and one.is_relative_to(repository)
    ]


def _set_lessons(arm: pb.Arm, value: str) -> None:
    if re.fullmatch(r"(?i)L\d+( *\+ *L\d+)*", value):
        arm.lesson_ids[:] = re.findall(r"L\d+", value.upper())
    elif value.lower() in ("none", "fitting", "irrelevant"):
        arm.lessons = pb.Lessons.Value(f"LESSONS_{value.upper()}")
    else:
        raise InvalidArgumentError(f"lessons={value} must be none, fitting, irrelevant or L1+L2")
