"""A job as its submitter sees it."""

import codecs
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.core.text import decode
from ferrum.services.relay.store import Job

_TEXT_A_PAGE = 50_000
_MAX_TITLE = 200
_CHARSET, _HEAD = re.compile(r"""(?i)(?:charset|<\?xml[^>]*encoding)=["']?([\w-]+)"""), 1024


def in_full(job: Job, offset: int) -> pb.GetJobResponse:
    """With a page of the fetched text, from that character on."""
    response = pb.GetJobResponse.FromString(job.result)
    response.job_id, response.status, response.attempts = job.id, job.status, job.attempts
    response.submitted_at.FromMicroseconds(job.submitted_at_us)
    if job.expires_at_us:
        response.expires_at.FromMicroseconds(job.expires_at_us)
    text, end = _text(response), offset + _TEXT_A_PAGE
    response.text = text[offset:end]
    if len(text) > end:
        response.next_offset = end
    return response


def listing(jobs: Iterable[Job], next_page_token: str) -> pb.ListJobsResponse:
    response = pb.ListJobsResponse(next_page_token=next_page_token)
    for job in jobs:
        title = (job.request.url or shlex.join(job.request.argv))[:_MAX_TITLE]
        listed = response.jobs.add(job_id=job.id, status=job.status, title=title)
        listed.submitted_at.FromMicroseconds(job.submitted_at_us)
    return response


def _text(answer: pb.GetJobResponse) -> str:
    """In the server's charset, or else as Unicode, or else in the one that it declares itself."""
    found, stated = decode(answer.content), _CHARSET.search(answer.content_type)
    if not stated and found and not found.encoding.startswith("utf"):
        stated = _CHARSET.search(found.content[:_HEAD])
    if stated:
        with suppress(LookupError, ValueError):
            text = answer.content.decode(codecs.lookup(stated[1]).name, "replace")
            text = text.removeprefix("\N{BYTE ORDER MARK}").encode(errors="replace").decode()
            return "" if "\0" in text else text
    return found.content if found else ""
