"""Which page is where, and what every request for one goes through."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib import resources
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from ferrum.client import (
    Ferrum,
    FerrumError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from ferrum.console.pages import approvals, insight, knowing, overview, runs, workflows
from ferrum.console.sessions import SESSION_HOURS, Session, Sessions
from ferrum.console.visit import Handler, Page, Redirect, Visit, path
from ferrum.core.failures import explain
from ferrum.host.gate import Gate
from ferrum.host.http.replies import http_status

if TYPE_CHECKING:
    from jinja2 import Environment

_PAGES: dict[str, Handler] = {
    "GET ": overview.show,
    "GET /workflows": workflows.listing,
    "POST /workflows": workflows.submit,
    "GET /workflows/{id}": workflows.show,
    "GET /workflows/{id}/diff": workflows.diff,
    "POST /workflows/{id}/cancel": workflows.cancel,
    "POST /workflows/{id}/resume": workflows.resume,
    "GET /runs": runs.listing,
    "GET /runs/{id}": runs.show,
    "POST /runs/{id}/stop": runs.stop,
    "GET /runs/{id}/tasks/{task}": runs.task,
    "GET /jobs/{id}": runs.job,
    "POST /jobs/{id}/replay": runs.replay,
    "GET /episodes": runs.episodes,
    "GET /episodes/{id}": runs.episode,
    "GET /approvals": approvals.listing,
    "GET /approvals/{id}": approvals.show,
    "POST /approvals/{id}": approvals.decide,
    "POST /proposals/{digest}": approvals.decide_on_prompt,
    "GET /search": knowing.search,
    "GET /lessons": knowing.lessons,
    "GET /lessons/{id}": knowing.lesson,
    "POST /lessons/{id}": knowing.decide_on_lesson,
    "GET /prompts": knowing.prompts,
    "GET /prompts/{kind}": knowing.prompt,
    "POST /prompts/{kind}": knowing.roll_back,
    "GET /evals": insight.evals,
    "GET /usage": insight.usage,
}
_FILES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_SECONDS_BETWEEN_LOOKS = 1


def console_routes(gate: Gate) -> list[BaseRoute]:
    console = _Console(gate)
    own: dict[str, Callable[[Request], Awaitable[Response]]] = {
        name: partial(console.page, handler) for name, handler in _PAGES.items()
    }
    own |= {
        "GET /enter": console.enter,
        "POST /enter": console.enter,
        "POST /leave": console.leave,
        "POST /workspace": console.choose,
        "GET /live": console.live,
        "GET /static/{name}": _file,
        "GET /{rest:path}": partial(console.page, _nowhere),
        "POST /{rest:path}": partial(console.page, _nowhere),
    }
    routes: list[BaseRoute] = [Route("/", partial(console.answer, own["GET "]))]
    for name, serve in own.items():
        method, _, below = name.partition(" ")
        routes.append(Route(f"/console{below}", partial(console.answer, serve), methods=[method]))
    return routes


class _Console:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._sessions = Sessions(gate)

    @cached_property
    def _templates(self) -> "Environment":
        from ferrum.console.rendering import environment  # most servers never show a page

        return environment()

    async def answer(
        self, serve: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        request.state.session = None
        try:
            response = await serve(request)
        except Exception as failure:
            error = explain(failure)
            signed_out = isinstance(error, UnauthenticatedError) and not request.state.session
            page = Page(
                "enter.html" if signed_out else "error.html",
                {"error": error},
                status=http_status(error),
            )
            response = self._render(request, page)
        response.headers.update(_HEADERS)
        return response

    async def page(self, handler: Handler, request: Request) -> Response:
        result = await handler(await self._visit(request))
        if isinstance(result, Redirect):
            return self._go(request, result.path)
        return self._render(request, result)

    async def enter(self, request: Request) -> Response:
        if request.method == "POST":
            _require_own_page(request)
            cookie = await self._sessions.by_token((await _form(request)).get("token", ""))
        else:
            cookie = await self._sessions.by_link(request.query_params.get("key", ""))
        response = self._go(request, path())
        response.set_cookie(
            _cookie_name(request),
            cookie,
            max_age=SESSION_HOURS * 3600,
            path=request.scope["root_path"] or "/",
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="lax",
        )
        return response

    async def leave(self, request: Request) -> Response:
        await self._visit(request)
        self._sessions.end(request.cookies[_cookie_name(request)])
        response = self._go(request, path())
        response.delete_cookie(_cookie_name(request), request.scope["root_path"] or "/")
        return response

    async def choose(self, request: Request) -> Response:
        await self._visit(request)
        return self._go(request, path())

    async def live(self, request: Request) -> Response:
        """Says `changed` at once, since the page may be stale already, and then at each change."""

        async def changes(visit: Visit) -> AsyncIterator[dict[str, str]]:
            seen = None
            with suppress(FerrumError):
                while not self._gate.draining:
                    states = [one.SerializeToString() for one in await overview.watched(visit)]
                    if (digest := hashlib.sha256(b"".join(states)).digest()) != seen:
                        seen = digest
                        yield {"data": "changed"}
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                    visit = await self._visit(request)

        return EventSourceResponse(changes(await self._visit(request)))

    async def _visit(self, request: Request) -> Visit:
        session = await self._sessions.find(request.cookies.get(_cookie_name(request), ""))
        request.state.session = session
        given = dict(request.query_params)
        if request.method == "POST":
            _require_own_page(request)
            given = await _form(request)
            if not session.sent(given.get("form_key", "")):
                raise PermissionDeniedError("that form is from an earlier sign-in; reload its page")
        context = session.context.new_call(patience=session.context.patience)
        everywhere = Ferrum(self._gate, context)
        visit = Visit(everywhere, everywhere, given | request.path_params)
        # A form or a link says which repository it means, whichever another tab has chosen since.
        session.workspace = visit.number("workspace", session.workspace)
        chosen = context.roots[session.workspace : session.workspace + 1] or context.roots[:1]
        return replace(visit, ferrum=Ferrum(self._gate, replace(context, roots=chosen)))

    def _render(self, request: Request, page: Page) -> Response:
        prefix = request.scope["root_path"]
        session: Session | None = request.state.session

        def to(*parts: object, **query: object) -> str:
            return f"{prefix}{path(*parts, **query)}"

        below = request.scope["path"].removeprefix(f"{prefix}/console").strip("/")
        shared: dict[str, Any] = {"to": to, "session": session, "section": below.partition("/")[0]}
        shared["live"] = prefix + page.live if page.live else ""
        html = self._templates.get_template(page.template).render(page.values | shared)
        return HTMLResponse(html.encode(errors="replace"), page.status)

    def _go(self, request: Request, to: str) -> Response:
        return RedirectResponse(request.scope["root_path"] + to, 303)


def _cookie_name(request: Request) -> str:
    """A browser keeps one set of cookies for all the ports of a host."""
    return f"ferrum-{request.url.port or 0}"


def _require_own_page(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise PermissionDeniedError("only the console's own pages may send it a form")


async def _form(request: Request) -> dict[str, str]:
    try:
        fields = parse_qsl((await request.body()).decode(), max_num_fields=50)
    except ValueError:
        raise InvalidArgumentError("that is no form of the console's") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


async def _file(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _FILES:
        raise NotFoundError("the console has no such file")
    content = resources.files(__package__).joinpath("static", name).read_bytes()
    return Response(content, media_type=_FILES[name])


async def _nowhere(visit: Visit) -> Page:
    raise NotFoundError("the console has no such page")
