"""What a role is told besides its task, by the memory policy; and what is kept afterwards."""

import tomllib
from importlib import resources

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.services.team.case import Case, trusted
from ferrum.services.team.record import short

_SKILLS = "team"
"""The namespace of the roles' prompts."""
_DECISION = "decision"
_MAX_SHARED, _MAX_DECISIONS, _PERSONA_TOKENS = 20, 3, 600


async def brief(case: Case, role: str, subject: str) -> tuple[str, list[str]]:
    """The advice for a role, and the ids of the lessons in it."""
    memory, shared = case.workflow.setup.memory, case.sheet.shared[-_MAX_SHARED:]
    parts, lessons = [await _prompt(case, role)], []
    if memory != pb.MEMORY_ISOLATED and shared:
        parts.append(_listed("What the team has done so far:", shared))
    if memory == pb.MEMORY_PERSISTENT and role == "planner":
        parts += await _recollections(case, subject[:2000])
    if memory == pb.MEMORY_PERSISTENT and role in ("planner", "implementer"):
        with case.noting_failure("No lessons were given"):
            found = await case.ferrum.learning.recall_lessons(
                task=subject[:4000], namespace=case.record.request.namespace
            )
            parts.append(found.briefing)
            lessons = [lesson.id for lesson in found.lessons]
    return "\n\n".join(filter(None, parts)), lessons


async def remember(case: Case, what: str, decision: str) -> None:
    if case.workflow.setup.memory == pb.MEMORY_PERSISTENT:
        with case.noting_failure("Decisions weren't stored in memory"):
            await case.ferrum.memory.store_memory(
                text=short(f"On “{case.record.title}”: {decision}"),
                kind=_DECISION,
                key=f"team/{case.workflow.id}/{what}",
                namespace=case.record.request.namespace,
            )


async def credit(case: Case, role: str, what: str, *, success: bool, comment: str = "") -> None:
    """Count an outcome for the role's prompt, or against it."""
    if version := case.sheet.skills.get(role):
        with case.noting_failure("Outcomes weren't counted for the roles' prompts"):
            await case.ferrum.persona.record_feedback(
                name=role,
                namespace=_SKILLS,
                version=version,
                success=success,
                comment=short(comment, 1000),
                request_id=f"{case.workflow.id}/{what}",
            )


async def _prompt(case: Case, role: str) -> str:
    prompts = resources.files(__package__).joinpath("prompts.toml").read_text("utf-8")
    bundled = " ".join(tomllib.loads(prompts)[role].split())
    with case.noting_failure("The roles have their bundled prompts"):
        persona = trusted(case.ferrum).persona
        skill = await persona.use_skill(name=role, namespace=_SKILLS, bundled=bundled)
        # Scripted replies say nothing about a prompt.
        case.sheet.skills[role] = 0 if case.sheet.scenario else skill.version
        return skill.text
    return bundled


async def _recollections(case: Case, goal: str) -> list[str]:
    parts = []
    with case.noting_failure("The planner had no persona"):
        persona = await case.ferrum.persona.build_context(task=goal, max_tokens=_PERSONA_TOKENS)
        parts.append(persona.text)
    with case.noting_failure("The planner had no earlier decisions"):
        found = await case.ferrum.memory.search_memories(
            query=goal,
            kind=_DECISION,
            limit=_MAX_DECISIONS,
            namespace=case.record.request.namespace,
        )
        parts.append(_listed("Earlier decisions:", [short(one.text, 500) for one in found.results]))
    return parts


def _listed(heading: str, items: list[str]) -> str:
    return "\n".join([heading, *(f"- {item}" for item in items)]) if items else ""
