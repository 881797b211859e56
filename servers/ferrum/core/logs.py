"""Logs: one JSON object a line on standard error, never on standard output."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

trace_id: ContextVar[str] = ContextVar("trace_id", default="")

_SECRETS = re.compile(
    r"ferrum_[0-9a-f]{16,}|\bsk-[\w-]{8,}|\bhf_\w{16,}"  # our tokens, and those of model hosts
    r"|(?<=Bearer )[\w.~+/=-]{16,}|(?<=://)[^\s/:@]*:[^\s/]+(?=@)"  # headers, and logins in URLs
)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warnings: at lower levels some of them log whole requests.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("ferrum").setLevel(level.upper() or logging.WARNING)
    logging.captureWarnings(True)


class _JsonFormatter(logging.Formatter):
    """A record's `extra={"fields": {...}}` adds fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "ts": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "svc": record.name.removeprefix("ferrum.").removeprefix("services.").split(".")[0],
            "msg": _SECRETS.sub("[secret]", record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if trace := trace_id.get():
            entry["trace"] = trace
        if record.exc_info:
            entry["traceback"] = _SECRETS.sub("[secret]", self.formatException(record.exc_info))
        return json.dumps(entry)
