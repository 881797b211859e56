"""JUnit XML, as test tools really write it."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from ferrum.core.text import decode

SUITES = ("testsuites", "testsuite")
_MAX_DEPTH = 100
_NOT_RUN = ("notrun", "disabled", "skipped")
# XML forbids these, but test tools let colour codes through.
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f]")


class ReportError(Exception):
    """A file isn't a JUnit report that can be trusted."""


class _GuardedBuilder(ElementTree.TreeBuilder):
    depth = 0

    def doctype(self, name: str, public_id: str, system_id: str) -> None:
        raise ReportError("has a DOCTYPE, which is refused because it can define entities")

    def start(self, tag: str, attrs: dict[str, str], /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise ReportError(f"is nested more than {_MAX_DEPTH} deep")
        return super().start(tag.rpartition("}")[2], attrs)

    def end(self, tag: str, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def parse(content: bytes) -> ElementTree.Element:
    if (text := decode(content)) is None:
        raise ReportError("is not text")
    try:
        parser = ElementTree.XMLParser(target=_GuardedBuilder())
        root = ElementTree.fromstring(_CONTROLS.sub("", text.content).lstrip(), parser)
    except ElementTree.ParseError as error:
        raise ReportError(f"is not well-formed XML ({error})") from error
    if root.tag not in SUITES:
        raise ReportError(f"is not JUnit XML: it begins with <{root.tag[:50]}>")
    return root


def cases(suite: ElementTree.Element, file: str = "") -> Iterator[tuple[ElementTree.Element, str]]:
    """Each test case, with the file that it or a suite around it names."""
    for child in suite:
        if child.tag == "testcase":
            yield child, child.get("file", suite.get("file", file))
        elif child.tag in SUITES:
            yield from cases(child, suite.get("file", file))


def outcome(case: ElementTree.Element) -> str:
    """`passed`, or the tag of the child that says otherwise: `error`, `failure` or `skipped`."""
    for tag in ("error", "failure", "skipped"):
        if case.find(tag) is not None:
            return tag
    return "skipped" if case.get("status") in _NOT_RUN else "passed"
