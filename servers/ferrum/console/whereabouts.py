"""How `ferrum console` finds the `ferrum serve` of its data folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from ferrum.core.settings import Settings

_ANYWHERE = {"//0.0.0.0:": "//127.0.0.1:", "//[::]:": "//[::1]:"}


@contextmanager
def announced(settings: Settings, url: str, instance_id: str) -> Iterator[None]:
    for anywhere, loopback in _ANYWHERE.items():
        url = url.replace(anywhere, loopback)
    (file := _folder(settings) / instance_id).write_text(url)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


async def running(settings: Settings) -> str | None:
    """A server that was killed has left its file, and something else may have its port by now."""
    async with httpx2.AsyncClient(trust_env=False, timeout=2) as client:
        for file in _folder(settings).iterdir():
            with suppress(httpx2.HTTPError, OSError, json.JSONDecodeError, AttributeError):
                health = await client.get(f"{(url := file.read_text())}/health")
                if health.json().get("instance_id") == file.name:
                    return url
    return None


def _folder(settings: Settings) -> Path:
    return settings.folder("serving")
