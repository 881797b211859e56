"""A client that waits for results, and documents made on the spot."""

import io
import os
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from fpdf import FPDF

from ferrum.api.knowledge.v1.knowledge_client import KnowledgeClient
from ferrum.client import Ferrum, to_json


async def last(stream):
    return [state async for state in stream][-1]


@dataclass
class Library:
    client: KnowledgeClient

    @classmethod
    def of(cls, channel, context, **changes):
        return cls(Ferrum(channel, replace(context, **changes)).knowledge)

    async def add(self, path=".", **fields):
        return (await last(self.client.add_source(path=str(path), **fields))).report

    async def sync(self, **fields):
        return (await last(self.client.sync_sources(**fields))).report

    async def ask(self, question, **fields):
        return (await last(self.client.ask_question(question=question, **fields))).answer

    async def search(self, query, **fields):
        return (await self.client.search_passages(query=query, **fields)).results

    async def cites(self, query, **fields):
        """The citations of the results, without their folders."""
        results = await self.search(query, **fields)
        return [one.source.removeprefix(os.path.dirname(one.path) + "/") for one in results]

    async def names(self, **fields):
        listed = await self.client.list_documents(limit=1000, **fields)
        return sorted(Path(document.path).name for document in listed.documents)


def counts(report):
    return {key: value for key, value in to_json(report).items() if value and type(value) is int}


def causes(report):
    return {Path(problem.path).name: problem.cause for problem in report.problems}


def filler(sentences):
    return " ".join(["This sentence only takes up some room."] * sentences)


def pdf(*pages, password=None):
    """An empty page has a drawing and no text, as a scan has."""
    document = FPDF()
    document.set_font("helvetica", size=11)
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for number, text in enumerate(pages, start=1):
        document.add_page()
        if text:
            document.start_section(f"Part {number}")
            document.multi_cell(0, 6, text)
        else:
            document.rect(20, 20, 100, 100, style="F")
    return bytes(document.output())


def epub(chapters, extra=()):
    items = "".join(f'<item id="c{n}" href="{name}"/>' for n, name in enumerate(chapters))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    files = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": (
            '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>'
            '<rootfile full-path="text/book.opf"/></rootfiles></container>'
        ),
        "text/book.opf": (
            '<package xmlns="http://www.idpf.org/2007/opf">'
            f"<manifest>{items}</manifest><spine>{spine}</spine></package>"
        ),
        **{f"text/{name}": content for name, content in chapters.items()},
        **dict(extra),
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
