"""A server on a small disk of its own, which fills up and turns read-only.

It runs in a mount namespace, where that needs no privilege: see test_hardships.py.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import aclosing, suppress
from pathlib import Path

import pytest

from ferrum.api.graph.v1.plans_pb2 import NewStep
from ferrum.client import CallContext, Ferrum, PreconditionError, UnavailableError
from ferrum.core.settings import Settings
from ferrum.host.resident import Resident
from tests.services.relay.site import Site


class Writer:
    """Writes to four servers, and remembers what each has acknowledged."""

    def __init__(self, ferrum, url):
        self.ferrum, self._url, self._acknowledged = ferrum, url, []

    def writes(self):
        ferrum, text, steps = self.ferrum, os.urandom(2000).hex(), [NewStep(key="a", title="A")]

        async def memory():
            id = (await ferrum.memory.store_memory(text=text)).id
            return lambda ferrum: ferrum.memory.get_memory(id=id)

        async def mail():
            sent = await ferrum.mail.send_mail(
                sender="a", recipient="b", type="TYPE_RESULT", body=text
            )
            return lambda ferrum: ferrum.mail.acknowledge_mail(ids=[sent.id])

        async def plan():
            id = (await ferrum.graph.create_plan(goal=text, steps=steps)).plan_id
            return lambda ferrum: ferrum.graph.get_plan(plan_id=id)

        async def job():
            id = (await ferrum.relay.submit_job(url=f"{self._url}/{text}")).job_id
            return lambda ferrum: ended(ferrum, id)

        async def ended(ferrum, id):
            assert (await ferrum.relay.get_job(job_id=id, wait_seconds=90)).text == f"/{text}"

        return memory, mail, plan, job

    async def succeeds(self):
        self._acknowledged += [await write() for write in self.writes()]

    async def comes_to_fail(self, words):
        for write in self.writes():
            with pytest.raises((UnavailableError, PreconditionError), match=words):  # noqa: PT012
                for _ in range(300):
                    self._acknowledged.append(await write())

    async def has_lost_nothing(self):
        for find in self._acknowledged:
            await find(self.ferrum)


def mount(*words):
    subprocess.run(["mount", *map(str, words)], check=True)


async def main(disk):
    mount("-t", "tmpfs", "-o", "size=8m", "tmpfs", disk)
    settings = Settings(home=disk / "data", embedding_model="none", fetch_allow="127.0.0.1")
    with Site() as site:
        writer = Writer(None, site.url)
        async with aclosing(Resident(settings)) as host:
            writer.ferrum = Ferrum(host, CallContext())
            await writer.succeeds()
            with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass
            await writer.comes_to_fail("full|No space")
            (disk / "filler").unlink()
            await writer.succeeds()
            await writer.has_lost_nothing()
        mount("--bind", "-o", "ro", disk, disk)
        async with aclosing(Resident(settings)) as host:
            writer.ferrum = Ferrum(host, CallContext())
            await writer.comes_to_fail("(?i)read-?only|write")
            mount("-o", "remount,bind,rw", disk)
            await writer.succeeds()
            await writer.has_lost_nothing()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
