"""`ferrum review --pr`: finding the pull request, and posting on it from this checkout."""

import os
import re
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Self

import click

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.cli.common.session import Session
from ferrum.cli.review import view
from ferrum.client import CallContext, InvalidArgumentError, PreconditionError
from ferrum.client.errors import PermissionDeniedError
from ferrum.engines.git import Git
from ferrum.services.review.github.api import Api
from ferrum.services.review.github.posting import Posted, PullRequest

_API = "https://api.github.com"
_NAME = r"\w[\w.-]*/(?!\.+$)[\w.-]+?"


@dataclass(frozen=True)
class Pull:
    _request: PullRequest
    _git: Git
    _in_actions: bool

    @classmethod
    async def open(
        cls, stack: AsyncExitStack, session: Session, context: CallContext, repo: str, number: int
    ) -> Self:
        """Where the token goes is the environment's to say, and never the repository's."""
        environ = session.environ
        token = (environ.get("GITHUB_TOKEN") or environ.get("GH_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise PreconditionError(
                "--pr needs a token in GITHUB_TOKEN; `gh auth token` prints one"
            )
        url = environ.get("GITHUB_API_URL") or _API
        if not re.match(r"https://\w|http://(localhost|127\.0\.0\.1|\[::1\])([:/]|$)", url):
            raise PreconditionError(
                "GITHUB_API_URL must begin with https://, or be on this machine"
            )
        git = await Git.open(context.roots[0], context)
        repo = repo or environ.get("GITHUB_REPOSITORY") or await _of_origin(git)
        if not re.fullmatch(_NAME, repo, re.ASCII):
            raise InvalidArgumentError("say which repository it is in, as --repo OWNER/NAME")
        api = await stack.enter_async_context(aclosing(Api(url, token)))
        request = await PullRequest.open(api, repo, number)
        if not await git.succeeds("merge-base", "--is-ancestor", "--", request.head, "HEAD"):
            raise PreconditionError(
                f"this checkout lacks the pull request's last commit, {request.head[:10]}; run "
                f"`gh pr checkout {number}`, or in Actions, check out with `fetch-depth: 0`"
            )
        return cls(request, git, environ.get("GITHUB_ACTIONS") == "true")

    async def base(self) -> str:
        if not await self._git.succeeds("cat-file", "-e", "--", self._request.base):
            raise PreconditionError(
                f"this checkout lacks the pull request's base, {self._request.base[:10]}; "
                "run `git fetch`, or give --base"
            )
        return self._request.base

    async def post(self, review: pb.ReviewCodeResponse, *, annotate: bool) -> Posted:
        names = await self._git.run("diff", "--name-only", "-z", self._request.head, "--")
        try:
            posted = await self._request.post(review, map(os.fsdecode, names.split(b"\0")))
        except PermissionDeniedError as error:
            if not (self._in_actions and annotate):
                raise
            # The token of a fork's pull request may only read.
            click.echo(f"Nothing was posted, so the findings are annotations. {error}", err=True)
            click.echo(view.annotations(review))
            return Posted()
        click.echo(_told(posted), err=True)
        return posted


async def _of_origin(git: Git) -> str:
    urls = (one.value for one in await git.settings() if one.key == "remote.origin.url")
    found = re.search(rf"[:/]({_NAME})(?:\.git)?/?$", next(urls, ""))
    return found[1] if found else ""


def _told(posted: Posted) -> str:
    if not posted.inline + posted.in_the_body:
        return "Nothing was posted, since there is nothing new."
    told = f"Posted {posted.url}: {posted.inline} on their lines, {posted.in_the_body} in its body."
    if posted.repeated:
        told += f" {posted.repeated} had been posted before."
    if posted.left_over:
        told += f" {posted.left_over} didn't fit; run it again for those."
    return told
