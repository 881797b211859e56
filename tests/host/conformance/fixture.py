"""The server of fixture.proto. Like any other it is a proto and a servicer, with no MCP in it."""

import asyncio
import io
import json
import runpy
import struct
import tempfile
import wave
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from codegen.__main__ import PROTOS
from codegen.catalogue import catalogue
from codegen.contract import compile_protos
from ferrum.client.errors import error_for
from ferrum.core.service import Service
from ferrum.host.catalogue import Catalogue, offers_of
from ferrum.host.registry import Server

PROTO = Path(__file__).with_name("fixture.proto")


@cache
def _compiled():
    with tempfile.TemporaryDirectory() as out:
        contract = compile_protos([PROTO.parent, PROTOS], [PROTO], Path(out))
        stubs = SimpleNamespace(**runpy.run_path(f"{out}/fixture_pb2.py"))
    return stubs, json.loads(catalogue(contract, *contract.services))


class FixtureServer(Server):
    def descriptor(self):
        return _compiled()[0].DESCRIPTOR.services_by_name["FixtureService"]

    def offers(self):
        return _compiled()[1]

    def servicer(self):
        return FixtureService


FIXTURE = FixtureServer("fixture")


def fixture_catalogue():
    return Catalogue(offers_of(FIXTURE))


def _red_pixel():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0\xff\0\0")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


def _silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return file.getvalue()


PNG = _red_pixel()
IMAGE = {"blob": PNG, "mime_type": "image/png"}


class FixtureService(Service):
    def __init__(self, settings, channel):
        super().__init__(settings, channel)
        self.pb = _compiled()[0]

    async def simple_text(self, request, context):
        return self.pb.Text(text="Some text.")

    async def image(self, request, context):
        return self.pb.Attachment(content=IMAGE)

    async def audio(self, request, context):
        return self.pb.Attachment(content={"blob": _silence(), "mime_type": "audio/wav"})

    async def embed(self, request, context):
        uri = request.resourceUri or "test://embedded-resource"
        return self.pb.Attachment(content={"uri": uri, "mime_type": "text/plain", "text": "Copy."})

    async def mix(self, request, context):
        archive = {"uri": "test://archive", "mime_type": "application/zip", "blob": b"PK"}
        return self.pb.Attachments(caption="Three.", contents=[{"text": "One."}, IMAGE, archive])

    async def fail(self, request, context):
        raise error_for(request.status or "INTERNAL", "it was meant to fail")

    async def count(self, request, context):
        for done in (0, 50, 100):
            yield self.pb.Step(progress={"done": done, "total": 100})
            await asyncio.sleep(0.3)  # the work; reports that come faster are merged
        yield self.pb.Step(text="Counted.")

    async def picture(self, request, context):
        return self.pb.Bytes(data=PNG)

    async def echo(self, request, context):
        return request

    async def quote(self, request, context):
        return self.pb.Text(text=f"{request.arg1} and {request.arg2}")
