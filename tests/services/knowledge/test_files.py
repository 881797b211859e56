import codecs
import os
import sys

import pytest

from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.services.knowledge import parser, sources
from ferrum.services.knowledge.chunks import UnreadableError
from ferrum.services.knowledge.parsing import parse
from tests.services.knowledge.support import causes, counts, epub, filler, pdf
from tests.support import require, write_files

DRM = '<encryption><CipherReference URI="text/a.xhtml"/></encryption>'
KEY = "-----BEGIN " + "OPENSSH PRIVATE KEY-----\n" + "A" * 64


async def test_every_format_is_found_and_cites_its_place(library, workspace):
    files = {
        "guide.MD": f"# Guide\n\n{filler(40)}\n\n## Feeding\n\nThe axolotl eats worms.\n",
        "notes.txt": "\nA badger lives here.\n",
        "api.rst": f"API\n===\n\n{filler(40)}\n\nCalls\n-----\n\nAsk the capybara.\n",
        "page.html": "<script>dingo()</script>\n<p>An <b>ech</b>idna\n&amp; more</p>",
        "paper.pdf": pdf("Nothing yet.", "The ferret sleeps."),
        "book.epub": epub({"one.xhtml": "<p>Start</p>", "two.xhtml": "\n<p>A gecko.</p>"}),
        "zoo.py": f'"""{filler(40)}"""\n\n\n@cached\ndef feed():\n    return "heron"\n',
    }
    write_files(workspace, files)
    assert counts(await library.add()) == {"added": 7}
    assert await library.cites("axolotl") == ["guide.MD:5-7"]
    assert await library.cites("badger") == ["notes.txt:2-2"]
    assert await library.cites("capybara") == ["api.rst:6-9"]
    assert await library.cites("echidna") == ["page.html:2-3"]
    assert await library.cites("dingo") == []
    assert await library.cites("gecko") == ["book.epub#text/two.xhtml:2-2"]
    assert await library.cites("heron") == ["zoo.py:4-6"]
    (hit,) = await library.search("ferret")
    assert (hit.source, hit.page) == (f"{workspace}/paper.pdf#page=2", 2)
    assert (hit.text, hit.heading) == ("The ferret sleeps.", "Part 2")


async def test_each_bad_file_is_reported_with_its_cause_and_stops_nothing(library, workspace):
    book = epub({"a.xhtml": "<p>Text</p>"})
    bad = {
        "scan.pdf": (pdf(""), "scanned"),
        "locked.pdf": (pdf("Text", password="secret"), "encrypted"),
        "half.pdf": (pdf("Text")[:400], "cut off"),
        "login.pdf": ("<html>Sign in</html>", "not a PDF"),
        "bomb.epub": (epub({"a.xhtml": b" " * (33 << 20)}), "zip bomb"),
        "comic.epub": (epub({"a.xhtml": "<img src=a.png>"}), "no text"),
        "half.epub": (book[:300], "cut off"),
        "drm.epub": (epub({"a.xhtml": "x"}, {"META-INF/encryption.xml": DRM}), "DRM"),
        "huge.txt": (b"word " * (2 << 20), "too large"),
        "long.md": ("# a\n" * 20_001, "too large"),
        "noise.md": (bytes(range(256)), "binary"),
        "letter.docx": (book, "export it"),
        "deploy.txt": (KEY, "private key"),
    }
    write_files(workspace, {name: data for name, (data, _) in bad.items()})
    write_files(workspace, {"zebra.md": "A zebra.", "empty.md": ""})
    report = await library.add()
    assert counts(report) == {"added": 2, "failed": len(bad)}
    listed = {one.path: one.problem for one in (await library.client.list_documents()).documents}
    for name, (_, cause) in bad.items():
        assert cause in causes(report)[name]
        assert cause in listed[f"{workspace}/{name}"]
    assert await library.cites("zebra") == ["zebra.md:1-1"]

    write_files(workspace, {"half.pdf": pdf("A yak.")})
    assert counts(await library.add("half.pdf")) == {"updated": 1}
    assert await library.cites("yak") == ["half.pdf#page=1"]


@pytest.mark.parametrize("between", ["\nVersion: GnuPG v2\n\n", "\n> ", '\\n" +\n    "', "\\r\\n"])
def test_a_private_key_is_known_behind_headers_and_quotes(between):
    edge = "-----BEGIN " + "PGP PRIVATE KEY BLOCK-----"
    with pytest.raises(UnreadableError, match="private key"):
        parse(".txt", f"{edge}{between}{'A' * 64}".encode())
    assert parse(".txt", f"It begins with {edge}{between}and so on.".encode())


SABOTAGED = """
import os
from ferrum.services.knowledge import parsing
def pdf(data):
    {fault}
parsing.pdf = pdf
parsing.main()
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("os.kill(os.getpid(), 9)", "crashed"), ("1 / 0", "malformed (ZeroDivisionError")],
)
async def test_a_file_that_breaks_the_parser_fails_alone(
    library, workspace, monkeypatch, fault, cause
):
    monkeypatch.setattr(parser, "_COMMAND", (sys.executable, "-c", SABOTAGED.format(fault=fault)))
    write_files(workspace, {"a.pdf": pdf("Text"), "b.md": "badger"})
    report = await library.add()
    assert cause in causes(report)["a.pdf"]
    assert report.added == 1


async def test_a_file_that_stalls_the_parser_is_retried_only_by_add(
    library, workspace, monkeypatch
):
    monkeypatch.setattr(parser, "_COMMAND", (sys.executable, "-c", "while True: pass"))
    monkeypatch.setattr(parser, "MAX_SECONDS", 0.1)
    write_files(workspace, {"a.html": "axolotl"})
    os.utime(workspace / "a.html", (1, 1))
    assert "took more than" in causes(await library.add())["a.html"]
    monkeypatch.undo()
    assert counts(await library.sync()) == {"skipped": 1}
    assert counts(await library.add()) == {"updated": 1}


async def test_every_way_of_saving_a_text_gives_the_same_passage(library, workspace):
    text = "# Café\n\nDas Frühstück.\n"
    saved = [
        text.encode(),
        codecs.BOM_UTF8 + text.encode(),
        text.encode("utf-16"),
        text.encode("utf-32"),
        text.encode("latin-1"),
        text.replace("\n", "\r\n").encode(),
        text.replace("\n", "\r").encode(),
    ]
    write_files(workspace, {f"{number}.md": data for number, data in enumerate(saved)})
    write_files(workspace, {"ru.html": '<meta charset="koi8-r"><p>Привет</p>'.encode("koi8-r")})
    await library.add()
    hits = [(hit.text, hit.heading, hit.last_line) for hit in await library.search("Frühstück")]
    assert hits == [(text.strip(), "Café", 3)] * len(saved)
    assert await library.cites("Привет") == ["ru.html:1-1"]


async def test_a_stray_byte_hides_no_other_word(library, workspace):
    write_files(workspace, {"a.md": "Das Frühstück gibt es um acht".encode() + b"\x85"})
    await library.add()
    assert await library.cites("Frühstück") == ["a.md:1-1"]


async def test_a_folder_gives_only_its_documents(library, workspace):
    unwanted = [".git/config", "node_modules/a/README.md", ".env", "prod.env", "id_rsa", "tls.key"]
    unwanted += ["secrets.yaml", "build/out.md", "docs/draft.md", "env/pyvenv.cfg", "uv.lock"]
    write_files(workspace, dict.fromkeys([*unwanted, "docs/kept.md", "LICENSE"], "axolotl"))
    write_files(workspace, {".gitignore": "build/\ndraft.md\n", "logo.png": b"\x89PNG\0\0\0\1"})
    os.mkfifo(workspace / "pipe.txt")
    assert (await library.add()).failed == 0
    assert await library.names() == ["LICENSE", "kept.md"]
    assert len(await library.search("axolotl")) == 2


async def test_a_name_that_is_not_utf8_is_indexed_and_synced(library, workspace):
    require(sys.platform == "linux", "a file system that takes any bytes for a name")
    write_files(workspace, {os.fsdecode(b"caf\xe9 100%.md"): "axolotl"})
    await library.add()
    assert await library.cites("axolotl") == ["caf\\xe9 100%.md:1-1"]
    assert counts(await library.sync()) == {"unchanged": 1}


async def test_wrong_calls_name_their_cause(library, workspace, monkeypatch):
    os.mkfifo(workspace / "pipe")
    with pytest.raises(NotFoundError, match="does not exist"):
        await library.add("absent")
    with pytest.raises(InvalidArgumentError, match="neither a file nor a folder"):
        await library.add("pipe")
    with pytest.raises(InvalidArgumentError, match="control character"):
        await library.add(library="a\nb")
    with pytest.raises(InvalidArgumentError, match="blank"):
        await library.search(" ")
    assert "nothing to sync" in (await library.sync()).note
    monkeypatch.setattr(sources, "MAX_FILES", 1)
    write_files(workspace, {"a.md": "a", "b.md": "b"})
    assert "smaller folders" in causes(await library.add())["workspace"]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Привет, мир", "cp1251"), ("東京です", "shift_jis")]
)
def test_text_in_an_encoding_that_cant_be_told_is_not_indexed_as_garbage(text, encoding):
    with pytest.raises(UnreadableError, match="save it as UTF-8"):
        parse(".txt", text.encode(encoding))
