"""What the agents know: memories, documents, lessons and prompts."""

from ferrum.api.learning.v1.lessons_pb2 import DecideLessonRequest
from ferrum.api.persona.v1.persona_pb2 import Asset
from ferrum.client import from_json
from ferrum.console.visit import PAGE, Page, Redirect, Visit, or_error, path

_FOUND = 10


async def search(visit: Visit) -> Page:
    ferrum, query = visit.ferrum, visit["q"].strip()
    values: dict[str, object] = {"form": visit, "memories": None, "passages": None}
    if query:
        memories = ferrum.memory.search_memories(
            query=query, namespace=visit["namespace"], limit=_FOUND
        )
        passages = ferrum.knowledge.search_passages(
            query=query, library=visit["library"], limit=_FOUND
        )
        values |= {"memories": await or_error(memories), "passages": await or_error(passages)}
    return Page("search.html", values)


async def lessons(visit: Visit) -> Page:
    page = await visit.ferrum.learning.list_lessons(limit=PAGE, page_token=visit["page"])
    return Page("lessons.html", {"page": page})


async def lesson(visit: Visit) -> Page:
    return Page("lesson.html", {"why": await visit.ferrum.learning.explain_lesson(id=visit["id"])})


async def decide_on_lesson(visit: Visit) -> Redirect:
    decision = from_json({"decision": visit["decision"]}, DecideLessonRequest).decision
    await visit.ferrum.learning.decide_lesson(id=visit["id"], decision=decision)
    return Redirect(path("lessons", visit["id"]))


async def prompts(visit: Visit) -> Page:
    namespace = visit["namespace"].strip()
    page = await visit.ferrum.persona.list_assets(
        namespace=namespace, limit=PAGE, page_token=visit["page"]
    )
    return Page("prompts.html", {"page": page, "namespace": namespace})


async def prompt(visit: Visit) -> Page:
    persona = visit.ferrum.persona
    which = _which(visit)
    found = await persona.get_asset(
        kind=which.kind,
        name=which.name,
        namespace=which.namespace,
        version=visit.number("version"),
        include_unapproved=True,
    )
    version, change = found.asset.version, ""
    if version.based_on:
        compared = await persona.diff_versions(
            kind=which.kind,
            name=which.name,
            namespace=which.namespace,
            from_version=version.based_on,
            to_version=version.number,
            include_unapproved=True,
        )
        change = compared.diff
    return Page("prompt.html", {"asset": found.asset, "history": found.history, "change": change})


async def roll_back(visit: Visit) -> Redirect:
    which = _which(visit)
    await visit.ferrum.persona.roll_back(
        kind=which.kind, name=which.name, namespace=which.namespace, version=visit.number("version")
    )
    return Redirect(path("prompts", visit["kind"], name=which.name, namespace=which.namespace))


def _which(visit: Visit) -> Asset:
    return from_json({name: visit[name] for name in ("kind", "name", "namespace")}, Asset)
