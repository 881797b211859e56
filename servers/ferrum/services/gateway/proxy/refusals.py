"""The answers that the gateway gives itself."""

import json
from collections.abc import Mapping

from aiohttp import web


class RefusalError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})

    def response(self, body: object = None) -> web.Response:
        text = json.dumps(body or {"error": str(self)})
        return web.Response(
            status=self.status, text=text, content_type="application/json", headers=self.headers
        )


class UpstreamError(RefusalError):
    """No upstream gave an answer, or one cut its answer short."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, *, sent: bool
    ) -> None:
        super().__init__(status, message, headers)
        self.sent = sent
        """Whether an upstream may have acted on the request."""
