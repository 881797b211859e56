"""One review with all the findings that the pull request hasn't been told of."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.services.review.diffs import hunks
from ferrum.services.review.github.api import Api, RejectedError
from ferrum.services.review.reports import markdown
from ferrum.services.review.reports.words import counted, place, severity_name

MAX_COMMENTS = 30

_MAX_BODY = 60_000
_IN_FULL = 10
_MARKER = re.compile(r"^<!-- ferrum-review((?: [0-9a-f]{16}:\d+)+) -->\s*\Z", re.MULTILINE)


@dataclass(frozen=True)
class Posted:
    url: str = ""
    inline: int = 0
    in_the_body: int = 0
    repeated: int = 0
    """Those that an earlier review has."""
    left_over: int = 0
    """Those that didn't fit, which the next run posts."""


@dataclass(frozen=True)
class PullRequest:
    _api: Api
    _path: str
    head: str
    base: str

    @classmethod
    async def open(cls, api: Api, repository: str, number: int) -> Self:
        found = await api.get(path := f"/repos/{repository}/pulls/{number}")
        return cls(api, path, found["head"]["sha"], found["base"]["sha"])

    async def post(self, review: pb.ReviewCodeResponse, differing: Iterable[str] = ()) -> Posted:
        """`differing` are the files that aren't here as in the head, so their lines may be off."""
        told = await self._told()
        news = [finding for finding in review.findings if finding.fingerprint not in told]
        if not news:
            return Posted(repeated=len(review.findings))
        files = await self._api.every(f"{self._path}/files")
        anchors = {file["filename"]: hunks(file.get("patch") or "") for file in files}
        try:
            return await self._post(review, news, anchors | dict.fromkeys(differing, ()))
        except RejectedError:
            # One anchor that has gone stale fails the whole review.
            return await self._post(review, news, {})

    async def _told(self) -> set[str]:
        """A marker counts only at a body's end, where no quoted code can stand."""
        reviews = await self._api.every(f"{self._path}/reviews")
        markers = (_MARKER.search(one.get("body") or "") for one in reviews)
        return {fingerprint for found in markers if found for fingerprint in found[1].split()}

    async def _post(
        self,
        review: pb.ReviewCodeResponse,
        news: list[pb.Finding],
        anchors: Mapping[str, Sequence[range]],
    ) -> Posted:
        rules = {rule.id: rule for rule in review.rules}
        parts = [f"**Ferrum review.** {markdown.escaped(review.summary)}"]
        comments: list[dict[str, Any]] = []
        posted, size = [], 0
        for finding in news:
            anchor = _anchor(finding, anchors) if len(comments) < MAX_COMMENTS else None
            if anchor:
                part = ""
            elif len(parts) <= _IN_FULL:
                part = markdown.section(finding, rules)
            else:
                part = _item(finding)
            if (size := size + len(part) + len(finding.fingerprint) + 3) > _MAX_BODY:
                break
            posted.append(finding.fingerprint)
            if anchor:
                comments.append(anchor | {"body": markdown.comment(finding, rules)})
            else:
                parts.append(part)
        if left_over := len(news) - len(posted):
            parts.append(f"{counted(left_over, 'more finding')} didn't fit.")
        parts.append(f"<!-- ferrum-review {' '.join(posted)} -->")
        # A token can't approve or refuse its own user's pull request, so it only comments.
        body = {"commit_id": self.head, "event": "COMMENT", "body": "\n\n".join(parts)}
        made = await self._api.post(f"{self._path}/reviews", body | {"comments": comments})
        repeated = len(review.findings) - len(news)
        in_the_body = len(posted) - len(comments)
        return Posted(made.get("html_url", ""), len(comments), in_the_body, repeated, left_over)


def _anchor(finding: pb.Finding, anchors: Mapping[str, Sequence[range]]) -> dict[str, Any] | None:
    """Its own line if the diff shows that; or else the nearest step of its flow that it does."""
    for where in (finding, *reversed(finding.flow)):
        assert isinstance(where, pb.Finding | pb.Step)
        if any(where.line in hunk for hunk in anchors.get(where.path, ())):
            return {"path": where.path, "line": where.line, "side": "RIGHT"}
    return None


def _item(finding: pb.Finding) -> str:
    label = f"**{severity_name(finding.severity)}** · `{finding.rule}`"
    return f"- {label} at {markdown.code(place(finding))}: {markdown.escaped(finding.message)}"
