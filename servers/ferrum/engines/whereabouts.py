"""How a command finds a server that runs on its data folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ferrum.core.settings import Settings

_ANYWHERE = {"//0.0.0.0:": "//127.0.0.1:", "//[::]:": "//[::1]:"}


@dataclass(frozen=True)
class Server:
    url: str
    key: str = field(default="", repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.key}"}


@contextmanager
def announced(
    settings: Settings, kind: str, instance_id: str, url: str, key: str = ""
) -> Iterator[None]:
    """Its `/health` must give that `instance_id`."""
    for anywhere, loopback in _ANYWHERE.items():
        url = url.replace(anywhere, loopback)
    file = _folder(settings) / f"{instance_id}.{kind}"
    file.write_text(json.dumps(asdict(Server(url, key))))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


async def running(settings: Settings, kind: str) -> Server | None:
    """A server that was killed has left its file, and something else may have its port by now."""
    import httpx2  # a server only announces itself, and starts sooner without it

    async with httpx2.AsyncClient(trust_env=False, timeout=2) as client:
        for file in _folder(settings).glob(f"*.{kind}"):
            with suppress(httpx2.HTTPError, OSError, ValueError, AttributeError):
                server = Server(**json.loads(file.read_text()))
                health = (await client.get(f"{server.url}/health")).json()
                if health.get("instance_id") == file.stem:
                    return server
    return None


def _folder(settings: Settings) -> Path:
    return settings.folder("serving")
