"""Java, for the engine."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, Problem
from ferrum.services.review.engine.language import Files, Language, Silence
from ferrum.services.review.engine.rules import load_rules
from ferrum.services.review.engine.source import Source, line_of
from ferrum.services.review.java.checks import CHECKS, secrets, transport
from ferrum.services.review.java.flow import inputs
from ferrum.services.review.java.flow.classes import CLASS_NAME
from ferrum.services.review.java.flow.entries import Flows
from ferrum.services.review.java.syntax import (
    COMMENTS,
    METHODS,
    name_of,
    parent,
    part,
    string_value,
)
from ferrum.services.review.java.unit import Unit, as_unit

RULES = load_rules(__name__)

_PREFIX = "ferrum:"
_COMPILERS_NAMES = {rule.also_called for rule in RULES.values()} - {""}


class _Checker:
    def __init__(self, files: Files, reviewed: Iterable[str]) -> None:
        self._files, self._flows = files, Flows(files)
        self._reviewed = {os.fsencode(PurePosixPath(path).stem) for path in reviewed}

    def check(self, path: str, *, only_security: bool) -> Iterator[Hit | Problem]:
        unit = as_unit(self._files.parse(path))
        yield from self._flows.follow(unit)
        for check in secrets.CHECKS if only_security else CHECKS:
            yield from check(unit)
        for check in transport.CHECKS:
            yield from (hit for hit in check(unit) if self._flows.may_reach(unit, hit.place))

    def follow(self, path: str) -> Iterator[Hit | Problem]:
        code = self._files.read(path)
        # A class under review may hold its constants, or be its helper.
        if inputs.are_taken_in(code) or not self._reviewed.isdisjoint(CLASS_NAME.findall(code)):
            yield from self._flows.follow(as_unit(self._files.parse(path)))


def _bodies(source: Source) -> Iterator[Node]:
    return (body for method in source.nodes(*METHODS) if (body := part(method, "body")).child_count)


def _silences(source: Source) -> Iterator[Silence]:
    for annotation in source.nodes("annotation"):
        if name_of(annotation).endswith("SuppressWarnings"):
            said = set(map(string_value, source.nodes("string_literal", within=annotation)))
            ours = {one.removeprefix(_PREFIX) for one in said if one.startswith(_PREFIX)}
            if names := ours | (said & _COMPILERS_NAMES):
                declaration = parent(parent(annotation))
                yield Silence(line_of(declaration), declaration.end_point[0] + 1, frozenset(names))


JAVA = Language(
    suffixes=(".java",),
    rules=RULES,
    parse=Unit,
    checker=_Checker,
    comments=COMMENTS,
    bodies=_bodies,
    secrets=lambda source: secrets.doubtful_literals(as_unit(source)),
    silences=_silences,
    is_test=re.compile(r"(?:^|/)src/\w*[tT]est\w*/").search,
)
